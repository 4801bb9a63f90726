//! Limits on backlogs, and what subscribers are told of them.

use restante::broker::{AckKind, ConsumerSpec, MISSED_PROPERTY, RefusalKind, Seen, TransactionId};
use restante::message::{Address, Message, Value};
use restante::store::Cause;

use crate::scenario::{Rig, durable_spec, text, texts};

const DISCARDING: &str = "[topic.t]\nmax_messages = 2\noverflow = \"discard_oldest\"";

fn refusal_of(rig: &mut Rig, topic: &str, body: &str) -> Option<RefusalKind> {
    rig.try_publish(Address::topic(topic), &text(body))
        .err()
        .map(|refusal| refusal.kind)
}

#[test]
fn a_full_subscriber_refuses_publishers_until_it_has_taken_something() {
    let mut rig = Rig::new("[topic.t]\nmax_messages = 2");
    rig.register("away", durable_spec("t", 10));
    rig.publish("t", &["1", "2"]);
    assert_eq!(refusal_of(&mut rig, "t", "3"), Some(RefusalKind::NoRoom));
    assert_eq!(texts(&rig.drain("away", durable_spec("t", 10))), ["1", "2"]);
    assert_eq!(refusal_of(&mut rig, "t", "3"), None);
}

#[test]
fn a_limit_on_bytes_is_never_passed() {
    let mut rig = Rig::new("[topic.t]\nmax_bytes = \"10KB\"");
    rig.register("away", durable_spec("t", 10));
    let body = "x".repeat(1000);
    let taken = (0..20)
        .take_while(|_| refusal_of(&mut rig, "t", &body).is_none())
        .count();
    assert_eq!(taken, 9);
}

#[test]
fn messages_that_a_selector_keeps_out_do_not_fill_its_subscription() {
    let mut rig = Rig::new("[topic.t]\nmax_messages = 2");
    rig.register(
        "picky",
        ConsumerSpec {
            selector: Some("JMSPriority = 9".into()),
            ..durable_spec("t", 10)
        },
    );
    assert!((0..10).all(|_| refusal_of(&mut rig, "t", "").is_none()));
}

#[test]
fn a_transaction_cannot_carry_more_than_the_limit_lets_in() {
    let large = "x".repeat(400_000);
    for (table, body) in [("topic.t", ""), ("store", ""), ("store", &large)] {
        let mut rig = Rig::new(&format!("[{table}]\nmax_messages = 3"));
        rig.register("away", durable_spec("t", 10));
        let (to, id) = (Address::topic("t"), TransactionId::Local(1));
        rig.begin(&id);
        let taken = [0; 4].map(|_| rig.publish_in(&id, to, &text(body)).is_ok());
        assert_eq!(taken, [true, true, true, false], "{table}");
    }
}

#[test]
fn discarding_hits_only_the_subscriber_that_is_behind() {
    let mut rig = Rig::new(DISCARDING);
    rig.register("away", durable_spec("t", 10));
    let (_, present) = rig.consume("present", durable_spec("t", 10));
    rig.publish("t", &["1", "2", "3", "4", "5"]);
    assert_eq!(texts(&rig.take(present)), ["1", "2", "3", "4", "5"]);

    let mut rig = rig.restart();
    let away = rig.durable("away").unwrap();
    assert_eq!(rig.broker.store().outcomes(away)[Cause::Dropped], 3);
    let received = rig.drain("away", durable_spec("t", 10));
    assert_eq!(texts(&received), ["4", "5"]);
    let told: Vec<_> = received
        .iter()
        .map(|received| received.property(MISSED_PROPERTY))
        .collect();
    assert_eq!(told, [Some(Value::Long(3)), None]);
}

#[test]
fn discarding_that_takes_many_turns_goes_on_without_further_publishes() {
    let mut rig = Rig::new(DISCARDING);
    let names = Vec::from_iter((0..10).map(|number| format!("away{number}")));
    for name in &names {
        let spec = ConsumerSpec {
            selector: Some("JMSPriority = 1".into()),
            ..durable_spec("t", 10)
        };
        rig.register(name, spec);
    }
    for priority in [0, 1].repeat(1500) {
        let message = Message {
            priority,
            ..text("")
        };
        let sent = rig.publisher().publish(Address::topic("t"), &message, None);
        sent.unwrap();
    }
    rig.pass(1000);
    for name in &names {
        let pending = rig.broker.store().pending(rig.durable(name).unwrap());
        assert_eq!(pending.messages, 2, "{name}");
    }
}

#[test]
fn a_subscriber_is_told_of_a_gap_until_it_acknowledges_the_telling() {
    let mut rig = Rig::new(DISCARDING);
    rig.register("away", durable_spec("t", 10));
    rig.publish("t", &["1", "2", "3"]);
    for is_acknowledged in [false, true] {
        let (connection, consumer) = rig.consume("away", durable_spec("t", 1));
        rig.pass(0);
        let first = rig.take(consumer).remove(0);
        assert_eq!(first.property(MISSED_PROPERTY), Some(Value::Long(1)));
        if is_acknowledged {
            rig.ack(&first, None);
        }
        rig.leave(connection, Seen::All);
    }
    let rest = rig.restart().drain("away", durable_spec("t", 10));
    assert_eq!(
        (texts(&rest), rest[0].property(MISSED_PROPERTY)),
        (vec!["3"], None)
    );
}

#[test]
fn a_full_store_refuses_publishers_until_anything_is_consumed() {
    let mut rig = Rig::new("[store]\nmax_messages = 3");
    rig.register("away", durable_spec("t,u", 10));
    rig.publish("t", &["1", "2"]);
    rig.publish("u", &["3"]);
    assert_eq!(refusal_of(&mut rig, "u", "4"), Some(RefusalKind::NoRoom));
    assert_eq!(refusal_of(&mut rig, "unread", "4"), None);
    rig.drain("away", durable_spec("t,u", 10));
    assert_eq!(refusal_of(&mut rig, "u", "4"), None);
}

#[test]
fn a_full_store_can_discard_its_oldest_whatever_their_topic() {
    let mut rig = Rig::new("[store]\nmax_messages = 3\noverflow = \"discard_oldest\"");
    rig.register("away", durable_spec(">", 10));
    for (topic, body) in [
        ("u", "1"),
        ("t", "2"),
        ("u", "3"),
        ("t", "4"),
        ("t", "5"),
        ("u", "6"),
    ] {
        rig.publish(topic, &[body]);
    }
    let received = rig.drain("away", durable_spec(">", 10));
    assert_eq!(texts(&received), ["4", "5", "6"]);
    assert_eq!(received[0].property(MISSED_PROPERTY), Some(Value::Long(3)));
}

#[test]
fn a_message_that_the_store_discards_in_flight_counts_as_dropped_if_it_then_fails() {
    let mut rig = Rig::new("[store]\nmax_messages = 1\noverflow = \"discard_oldest\"");
    let (_, consumer) = rig.consume("slow", durable_spec("t", 1));
    rig.publish("t", &["1"]);
    rig.publish("t", &["2"]);
    let first = rig.take(consumer).remove(0);
    rig.answer(&first, AckKind::Poison { cause: "" });
    rig.pass(0);
    let slow = rig.durable("slow").unwrap();
    let outcomes = rig.broker.store().outcomes(slow);
    assert_eq!([outcomes[Cause::Dropped], outcomes[Cause::Expired]], [1, 0]);
    let second = rig.take(consumer).remove(0);
    assert_eq!(second.property(MISSED_PROPERTY), Some(Value::Long(1)));
}

#[test]
fn a_full_store_discards_exactly_its_excess_also_when_that_takes_many_turns() {
    let mut rig = Rig::new("[store]\nmax_messages = 100\noverflow = \"discard_oldest\"");
    rig.register("away", durable_spec(">", 10));
    let bodies: Vec<_> = (0..20_000).map(|n| n.to_string()).collect();
    for (n, body) in bodies.iter().enumerate() {
        let topic = (n % 7).to_string();
        rig.try_publish(Address::topic(&topic), &text(body))
            .unwrap();
    }
    rig.pass(0);
    assert_eq!(
        texts(&rig.drain("away", durable_spec(">", 10))),
        bodies[19_900..]
    );
}

#[test]
fn messages_that_many_selectors_keep_out_fill_none_of_their_subscriptions() {
    let mut rig = Rig::new("[topic.t]\nmax_messages = 1000");
    let names: Vec<_> = (0..100).map(|number| number.to_string()).collect();
    for name in &names {
        rig.register(
            name,
            ConsumerSpec {
                selector: Some(format!("JMSType = '{name}'")),
                ..durable_spec("t", 1)
            },
        );
    }
    for type_name in std::iter::repeat_n("none", 30_000).chain(names.iter().map(String::as_str)) {
        rig.try_publish(
            Address::topic("t"),
            &Message {
                type_name: Some(type_name),
                ..text("")
            },
        )
        .unwrap();
    }
}
