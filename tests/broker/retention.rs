//! Topics that keep messages after they are acknowledged.

use restante::broker::ConsumerSpec;
use restante::message::Address;

use crate::scenario::{Rig, durable_spec, texts};

fn retroactive(spec: ConsumerSpec) -> ConsumerSpec {
    ConsumerSpec {
        retroactive: true,
        ..spec
    }
}

#[test]
fn only_a_subscriber_that_asks_starts_from_the_oldest_kept() {
    let mut rig = Rig::new("[topic.t]\nretain_for = \"1min\"");
    rig.publish("t", &["too old"]);
    rig.pass(40_000);
    rig.publish("t", &["1", "2"]);
    rig.pass(30_000);
    let mut rig = rig.restart();
    let non_durable = ConsumerSpec::new(Address::topic("t".into()), 10);
    assert_eq!(
        texts(&rig.drain("non_durable", retroactive(non_durable.clone()))),
        ["1", "2"]
    );
    assert_eq!(
        texts(&rig.drain("durable", retroactive(durable_spec("t", 10)))),
        ["1", "2"]
    );
    assert!(
        rig.drain("durable", retroactive(durable_spec("t", 10)))
            .is_empty()
    );
    assert!(rig.drain("late", non_durable).is_empty());
    rig.pass(60_000);
    assert_eq!(rig.broker.store().live().messages, 0);
}

#[test]
fn a_size_keeps_the_newest() {
    let mut rig = Rig::new("[topic.t]\nretain_bytes = \"3500\"");
    let bodies: Vec<_> = (0..9).map(|n| n.to_string().repeat(1000)).collect();
    bodies.iter().for_each(|body| rig.publish("t", &[body]));
    assert!(texts(&rig.drain("new", retroactive(durable_spec("t", 10)))) == bodies[6..]);
}

#[test]
fn a_crash_while_looking_back_leaves_no_gap() {
    let mut rig = Rig::new("[topic.t]\nretain_for = \"1hour\"");
    let bodies: Vec<_> = (0..3000).map(|n| n.to_string()).collect();
    bodies.iter().for_each(|body| rig.publish("t", &[body]));
    rig.consume("new", retroactive(durable_spec("t", 10)));
    rig.turn().unwrap();
    let mut rig = rig.restart();
    let pending = rig.broker.store().pending(rig.durable("new").unwrap());
    assert!((1..3000).contains(&pending.messages));
    assert_eq!(texts(&rig.drain("new", durable_spec("t", 10))), bodies);
}

#[test]
fn what_is_kept_ages_on_a_topic_that_also_has_a_limit() {
    for overflow in ["reject_incoming", "discard_oldest"] {
        let mut rig = Rig::new(&format!(
            "[topic.t]\nretain_for = \"1min\"\nmax_messages = 100\noverflow = \"{overflow}\""
        ));
        rig.publish("t", &["1"]);
        rig.pass(1000);
        rig.publish("t", &["2"]);
        rig.pass(1000);
        assert_eq!(rig.broker.store().live().messages, 2);
        rig.pass(61_000);
        rig.publish("t", &["3"]);
        rig.pass(61_000);
        assert_eq!(rig.broker.store().live().messages, 0);
    }
}
