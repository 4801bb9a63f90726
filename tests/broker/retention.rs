//! Topics that keep messages after they are acknowledged.

use restante::broker::ConsumerSpec;
use restante::message::Address;

use crate::scenario::{Story, durable_spec, texts};

fn retroactive(spec: ConsumerSpec) -> ConsumerSpec {
    ConsumerSpec {
        retroactive: true,
        ..spec
    }
}

#[test]
fn only_a_subscriber_that_asks_starts_from_the_oldest_kept() {
    let mut story = Story::new("[topic.t]\nretain_for = \"1min\"");
    story.publish("t", &["too old"]);
    story.pass(40_000);
    story.publish("t", &["1", "2"]);
    story.pass(30_000);
    let mut story = story.restart();
    let plain = ConsumerSpec::new(Address::topic("t".into()), 10);
    assert_eq!(
        texts(&story.drain("plain", retroactive(plain.clone()))),
        ["1", "2"]
    );
    assert_eq!(
        texts(&story.drain("durable", retroactive(durable_spec("t", 10)))),
        ["1", "2"]
    );
    assert!(
        story
            .drain("durable", retroactive(durable_spec("t", 10)))
            .is_empty()
    );
    assert!(story.drain("late", plain).is_empty());
    story.pass(60_000);
    assert_eq!(story.broker.store().live().messages, 0);
}

#[test]
fn a_size_keeps_the_newest() {
    let mut story = Story::new("[topic.t]\nretain_bytes = \"3500\"");
    let bodies: Vec<_> = (0..9).map(|n| n.to_string().repeat(1000)).collect();
    bodies.iter().for_each(|body| story.publish("t", &[body]));
    assert!(texts(&story.drain("new", retroactive(durable_spec("t", 10)))) == bodies[6..]);
}

#[test]
fn a_crash_while_looking_back_leaves_no_gap() {
    let mut story = Story::new("[topic.t]\nretain_for = \"1hour\"");
    let bodies: Vec<_> = (0..3000).map(|n| n.to_string()).collect();
    bodies.iter().for_each(|body| story.publish("t", &[body]));
    story.consume("new", retroactive(durable_spec("t", 10)));
    story.turn().unwrap();
    let mut story = story.restart();
    let pending = story.broker.store().pending(story.durable("new").unwrap());
    assert!((1..3000).contains(&pending.messages));
    assert_eq!(texts(&story.drain("new", durable_spec("t", 10))), bodies);
}

#[test]
fn what_is_kept_ages_on_a_topic_that_also_has_a_limit() {
    for overflow in ["reject_incoming", "discard_oldest"] {
        let mut story = Story::new(&format!(
            "[topic.t]\nretain_for = \"1min\"\nmax_messages = 100\noverflow = \"{overflow}\""
        ));
        story.publish("t", &["1"]);
        story.pass(1000);
        story.publish("t", &["2"]);
        story.pass(1000);
        assert_eq!(story.broker.store().live().messages, 2);
        story.pass(61_000);
        story.publish("t", &["3"]);
        story.pass(61_000);
        assert_eq!(story.broker.store().live().messages, 0);
    }
}
