//! Wildcards and virtual topics.

use restante::broker::{ConsumerSpec, RefusalKind, Seen};
use restante::message::Address;

use crate::scenario::{Story, queue_spec, texts};

#[test]
fn a_group_can_take_many_virtual_topics_by_a_pattern() {
    let all = || queue_spec("Consumer.A.VirtualTopic.>", 10);
    let one = || queue_spec("Consumer.A.VirtualTopic.x", 10);
    let mut story = Story::new("");
    story.register("all", all());
    story.register("one", one());
    let mut story = story.restart();
    story.publish("VirtualTopic.x", &["1"]);
    story.publish("VirtualTopic.y.z", &["2"]);
    story.publish("other", &["3"]);
    assert_eq!(texts(&story.drain("all", all())), ["1", "2"]);
    assert_eq!(texts(&story.drain("one", one())), ["1"]);

    let publisher = story.publisher;
    story
        .client(publisher)
        .delete_destination(all().address.borrowed())
        .unwrap();
    story.publish("VirtualTopic.y", &["4"]);
    assert!(story.drain("all", all()).is_empty());
}

#[test]
fn wildcard_consumers_times_their_destinations_have_a_limit() {
    let mut story = Story::new("[limits]\nmax_destinations = 100\nmax_consumers = 100");
    (0..99).for_each(|topic| story.publish(&topic.to_string(), &[""]));
    let greedy = story.connect("greedy");
    let everything = || ConsumerSpec::new(Address::topic(">".into()), 1);
    let outcomes = (0..42).map(|_| story.client(greedy).consume(everything()));
    let refusals: Vec<_> = outcomes
        .filter_map(|outcome| Some(outcome.err()?.kind))
        .collect();
    assert_eq!(refusals, [RefusalKind::NoRoom; 29]);

    story.leave(greedy, Seen::All);
    let (_, consumer) = story.consume("modest", everything());
    story.publish("new", &["1"]);
    assert_eq!(texts(&story.take(consumer)), ["1"]);
}
