//! Subscribers that are not durable.

use restante::broker::{ConsumerSpec, MISSED_PROPERTY, Seen};
use restante::message::{Address, Message, Value};

use crate::scenario::{Rig, text, texts};

fn non_durable(topic: &str) -> ConsumerSpec {
    ConsumerSpec {
        auto_ack: true,
        ..ConsumerSpec::new(Address::topic(topic.into()), 100)
    }
}

fn stored(rig: &Rig) -> u64 {
    rig.broker.store().live().messages
}

#[test]
fn one_that_stalls_is_served_from_the_log_in_order_and_then_from_the_heap_again() {
    let mut rig = Rig::new("");
    let (connection, slow) = rig.consume("slow", non_durable("t.>"));
    let (_, quick) = rig.consume("quick", non_durable("t.>"));
    rig.inbox.stalled.insert(connection);
    let bodies: Vec<_> = (0..100)
        .map(|n| format!("{n}{}", " ".repeat(60_000)))
        .collect();
    for (n, body) in bodies.iter().enumerate() {
        rig.publish(&format!("t.{}", n / 10), &[body]);
    }
    assert!(texts(&rig.take(quick)) == bodies);
    assert!(
        (20..40).contains(&stored(&rig)),
        "{} were stored",
        stored(&rig)
    );

    rig.inbox.stalled.clear();
    rig.client(connection).resume_output();
    rig.pass(3000);
    assert!(texts(&rig.take(slow)) == bodies);
    let written = rig.broker.store().revision();
    rig.publish("t.0", &["live"]);
    assert_eq!(texts(&rig.take(slow)), ["live"]);
    assert_eq!(rig.broker.store().revision(), written);
}

#[test]
fn its_backlog_ends_with_it_or_with_the_broker() {
    for restarts in [false, true] {
        let mut rig = Rig::new("");
        let (connection, _) = rig.consume("slow", non_durable("t"));
        rig.inbox.stalled.insert(connection);
        rig.publish("t", &[&"x".repeat(5 << 20)]);
        assert_eq!(stored(&rig), 1);
        if restarts {
            rig = rig.restart();
        } else {
            rig.leave(connection, Seen::All);
        }
        rig.pass(1000);
        assert_eq!(stored(&rig), 0);
    }
}

#[test]
fn it_can_limit_its_own_backlog_whatever_the_topics_limit() {
    for config in ["", "[topic.t]\nmax_messages = 4"] {
        let mut rig = Rig::new(config);
        let spec = ConsumerSpec {
            max_pending: Some(2),
            ..non_durable("t")
        };
        let (connection, slow) = rig.consume("slow", spec);
        rig.inbox.stalled.insert(connection);
        for body in ["1", "2", "3", "4", "5"] {
            rig.publish("t", &[body]);
        }
        rig.inbox.stalled.clear();
        rig.client(connection).resume_output();
        rig.pass(0);
        let received = rig.take(slow);
        assert_eq!(texts(&received), ["4", "5"]);
        assert_eq!(received[0].property(MISSED_PROPERTY), Some(Value::Long(3)));
    }
}

#[test]
fn it_gets_higher_priorities_first_where_they_are_on() {
    let mut rig = Rig::new("[topic.t]\npriorities = true");
    let (_, consumer) = rig.consume("non_durable", non_durable("t"));
    for (priority, body) in [(1, "low"), (9, "high")] {
        let message = Message {
            priority,
            ..text(body)
        };
        rig.try_publish(Address::topic("t"), &message).unwrap();
    }
    rig.pass(0);
    assert_eq!(texts(&rig.take(consumer)), ["high", "low"]);
}
