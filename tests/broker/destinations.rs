//! Wildcards and virtual topics.

use restante::broker::{ConsumerSpec, RefusalKind, Seen};
use restante::message::Address;

use crate::scenario::{Rig, queue_spec, texts};

#[test]
fn a_group_can_take_many_virtual_topics_by_a_pattern() {
    let all = || queue_spec("Consumer.A.VirtualTopic.>", 10);
    let one = || queue_spec("Consumer.A.VirtualTopic.x", 10);
    let mut rig = Rig::new("");
    rig.register("all", all());
    rig.register("one", one());
    let mut rig = rig.restart();
    rig.publish("VirtualTopic.x", &["1"]);
    rig.publish("VirtualTopic.y.z", &["2"]);
    rig.publish("other", &["3"]);
    assert_eq!(texts(&rig.drain("all", all())), ["1", "2"]);
    assert_eq!(texts(&rig.drain("one", one())), ["1"]);

    let publisher = rig.publisher;
    rig.client(publisher)
        .delete_destination(all().address.borrowed())
        .unwrap();
    rig.publish("VirtualTopic.y", &["4"]);
    assert!(rig.drain("all", all()).is_empty());
}

#[test]
fn wildcard_consumers_times_their_destinations_have_a_limit() {
    let mut rig = Rig::new("[limits]\nmax_destinations = 100\nmax_consumers = 100");
    (0..99).for_each(|topic| rig.publish(&topic.to_string(), &[""]));
    let greedy = rig.connect("greedy");
    let everything = || ConsumerSpec::new(Address::topic(">".into()), 1);
    let outcomes = (0..42).map(|_| rig.client(greedy).consume(everything()));
    let refusals: Vec<_> = outcomes
        .filter_map(|outcome| Some(outcome.err()?.kind))
        .collect();
    assert_eq!(refusals, [RefusalKind::NoRoom; 29]);

    rig.leave(greedy, Seen::All);
    let (_, consumer) = rig.consume("modest", everything());
    rig.publish("new", &["1"]);
    assert_eq!(texts(&rig.take(consumer)), ["1"]);
}
