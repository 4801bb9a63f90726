//! A disk that fills, with every feature on.

use restante::broker::{Completion, ConsumerSpec, MISSED_PROPERTY, RefusalKind, TransactionId};
use restante::message::Address;
use restante::store::disk::MemoryDisk;

use crate::scenario::{Story, durable_spec, queue_spec, text, texts};

#[test]
fn selectors_that_keep_everything_out_spend_none_of_the_reserve() {
    let mut story = Story::on(MemoryDisk::new(2 << 20), "");
    story.register("all", durable_spec("t", 100));
    for number in 0..200 {
        story.register(
            &number.to_string(),
            ConsumerSpec {
                selector: Some(format!("n = {number}")),
                ..durable_spec("t", 1)
            },
        );
    }
    let mut taken = 0;
    for _restart in 0..3 {
        while story
            .try_publish(Address::topic("t"), &text(&"x".repeat(300)))
            .is_ok()
        {
            taken += 1;
            if taken % 50 == 0 {
                story.pass(30);
            }
        }
        story.pass(3000);
        assert!(!story.broker.store().is_out_of_room());
        story = story.restart();
    }
    assert_eq!(story.drain("all", durable_spec("t", 100)).len(), taken);
    story.pass(10_000);
    story.publish("t", &["room again"]);
}

#[test]
fn a_non_durable_subscriber_that_stops_reading_loses_its_oldest_and_holds_up_nobody() {
    let mut story = Story::on(MemoryDisk::new(32 << 20), "");
    story.register("away", durable_spec("other", 1));
    let (stalled, consumer) = story.consume(
        "stalled",
        ConsumerSpec::new(Address::topic("busy".into()), 10_000),
    );
    story.inbox.stalled.insert(stalled);
    for number in 0..1000 {
        story.publish("busy", &[&format!("{number:60000}")]);
        story.publish("other", &["taken"]);
        story.pass(20);
    }
    story.inbox.stalled.clear();
    story.client(stalled).resume_output();
    story.pass(0);
    let received = story.take(consumer);
    assert_eq!(received.last().unwrap().text().trim(), "999");
    assert!(
        received
            .iter()
            .any(|it| it.property(MISSED_PROPERTY).is_some())
    );
}

#[test]
fn a_large_commit_to_a_virtual_topic_arrives_whole_or_is_refused() {
    for (megabytes, fits) in [(10, false), (25, true)] {
        let (mut story, id) = (
            Story::on(MemoryDisk::new(megabytes << 20), ""),
            TransactionId::Local(1),
        );
        let queues =
            ["a", "b", "c"].map(|group| queue_spec(&format!("Consumer.{group}.VirtualTopic.t"), 1));
        queues
            .iter()
            .for_each(|queue| story.register("group", queue.clone()));
        story.begin(&id);
        let body = "x".repeat(100_000);
        (0..50).for_each(|_| {
            story
                .publish_in(&id, Address::topic("VirtualTopic.t"), &text(&body))
                .unwrap()
        });
        let expected = if fits {
            Ok(Completion::Pending)
        } else {
            Err(RefusalKind::RolledBack)
        };
        assert_eq!(story.commit(&id).map_err(|refusal| refusal.kind), expected);
        story.pass(5000);
        for queue in queues {
            assert_eq!(
                texts(&story.drain("group", queue)).len(),
                if fits { 50 } else { 0 }
            );
        }
    }
}
