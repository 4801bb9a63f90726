//! Subscribers that are not durable.

use restante::broker::{ConsumerSpec, MISSED_PROPERTY, Seen};
use restante::message::{Address, Message, Value};

use crate::scenario::{Story, text, texts};

fn plain(topic: &str) -> ConsumerSpec {
    ConsumerSpec {
        auto_ack: true,
        ..ConsumerSpec::new(Address::topic(topic.into()), 100)
    }
}

fn stored(story: &Story) -> u64 {
    story.broker.store().live().messages
}

#[test]
fn one_that_stalls_is_served_from_the_log_in_order_and_then_from_the_heap_again() {
    let mut story = Story::new("");
    let (connection, slow) = story.consume("slow", plain("t.>"));
    let (_, quick) = story.consume("quick", plain("t.>"));
    story.inbox.stalled.insert(connection);
    let bodies: Vec<_> = (0..100)
        .map(|n| format!("{n}{}", " ".repeat(60_000)))
        .collect();
    for (n, body) in bodies.iter().enumerate() {
        story.publish(&format!("t.{}", n / 10), &[body]);
    }
    assert!(texts(&story.take(quick)) == bodies);
    assert!(
        (20..40).contains(&stored(&story)),
        "{} were stored",
        stored(&story)
    );

    story.inbox.stalled.clear();
    story.client(connection).resume_output();
    story.pass(3000);
    assert!(texts(&story.take(slow)) == bodies);
    let written = story.broker.store().revision();
    story.publish("t.0", &["live"]);
    assert_eq!(texts(&story.take(slow)), ["live"]);
    assert_eq!(story.broker.store().revision(), written);
}

#[test]
fn its_backlog_ends_with_it_or_with_the_broker() {
    for restarts in [false, true] {
        let mut story = Story::new("");
        let (connection, _) = story.consume("slow", plain("t"));
        story.inbox.stalled.insert(connection);
        story.publish("t", &[&"x".repeat(5 << 20)]);
        assert_eq!(stored(&story), 1);
        if restarts {
            story = story.restart();
        } else {
            story.leave(connection, Seen::All);
        }
        story.pass(1000);
        assert_eq!(stored(&story), 0);
    }
}

#[test]
fn it_can_limit_its_own_backlog_whatever_the_topics_limit() {
    for config in ["", "[topic.t]\nmax_messages = 4"] {
        let mut story = Story::new(config);
        let spec = ConsumerSpec {
            max_pending: Some(2),
            ..plain("t")
        };
        let (connection, slow) = story.consume("slow", spec);
        story.inbox.stalled.insert(connection);
        for body in ["1", "2", "3", "4", "5"] {
            story.publish("t", &[body]);
        }
        story.inbox.stalled.clear();
        story.client(connection).resume_output();
        story.pass(0);
        let received = story.take(slow);
        assert_eq!(texts(&received), ["4", "5"]);
        assert_eq!(received[0].property(MISSED_PROPERTY), Some(Value::Long(3)));
    }
}

#[test]
fn it_gets_higher_priorities_first_where_they_are_on() {
    let mut story = Story::new("[topic.t]\npriorities = true");
    let (_, consumer) = story.consume("plain", plain("t"));
    for (priority, body) in [(1, "low"), (9, "high")] {
        let message = Message {
            priority,
            ..text(body)
        };
        story.try_publish(Address::topic("t"), &message).unwrap();
    }
    story.pass(0);
    assert_eq!(texts(&story.take(consumer)), ["high", "low"]);
}
