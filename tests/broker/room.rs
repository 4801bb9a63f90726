//! A disk that fills, with every feature on.

use restante::broker::{
    Completion, ConnectionId, ConsumerId, ConsumerSpec, MISSED_PROPERTY, RefusalKind, TransactionId,
};
use restante::message::Address;
use restante::store::disk::MemoryDisk;

use crate::scenario::{Rig, durable_spec, queue_spec, text, texts};

#[test]
fn selectors_that_keep_everything_out_spend_none_of_the_reserve() {
    let mut rig = Rig::on(MemoryDisk::new(2 << 20), "");
    rig.register("all", durable_spec("t", 100));
    for number in 0..200 {
        rig.register(
            &number.to_string(),
            ConsumerSpec {
                selector: Some(format!("n = {number}")),
                ..durable_spec("t", 1)
            },
        );
    }
    let mut taken = 0;
    for _restart in 0..3 {
        while rig
            .try_publish(Address::topic("t"), &text(&"x".repeat(300)))
            .is_ok()
        {
            taken += 1;
            if taken % 50 == 0 {
                rig.pass(30);
            }
        }
        rig.pass(3000);
        assert!(!rig.broker.store().is_out_of_room());
        rig = rig.restart();
    }
    assert_eq!(rig.drain("all", durable_spec("t", 100)).len(), taken);
    rig.pass(10_000);
    rig.publish("t", &["room again"]);
}

/// Publishes 60 MB past a non-durable subscriber that has stopped reading, and beside that a
/// thousand messages for the durable `away`. Every send has to be taken.
fn flood_stalled_subscriber(
    rig: &mut Rig,
    mut after_each: impl FnMut(&mut Rig),
) -> (ConnectionId, ConsumerId) {
    rig.register("away", durable_spec("other", 1));
    let (stalled, consumer) = rig.consume(
        "stalled",
        ConsumerSpec::new(Address::topic("busy".into()), 10_000),
    );
    rig.inbox.stalled.insert(stalled);
    for number in 0..1000 {
        rig.publish("busy", &[&format!("{number:60000}")]);
        rig.publish("other", &["taken"]);
        after_each(rig);
    }
    (stalled, consumer)
}

#[test]
fn a_non_durable_subscriber_that_stops_reading_loses_its_oldest_and_holds_up_nobody() {
    let mut rig = Rig::on(MemoryDisk::new(32 << 20), "");
    let (stalled, consumer) = flood_stalled_subscriber(&mut rig, |rig| rig.pass(20));
    rig.inbox.stalled.clear();
    rig.client(stalled).resume_output();
    rig.pass(0);
    let received = rig.take(consumer);
    assert_eq!(received.last().unwrap().text().trim(), "999");
    assert!(
        received
            .iter()
            .any(|it| it.property(MISSED_PROPERTY).is_some())
    );
}

#[test]
fn a_burst_that_nobody_keeps_does_not_fill_a_small_disk() {
    let mut rig = Rig::on(MemoryDisk::new(16 << 20), "");
    flood_stalled_subscriber(&mut rig, |_| {});
    assert_eq!(rig.drain("away", durable_spec("other", 100)).len(), 1000);
}

#[test]
fn a_large_commit_to_a_virtual_topic_arrives_whole_or_is_refused() {
    for (megabytes, fits) in [(10, false), (25, true)] {
        let (mut rig, id) = (
            Rig::on(MemoryDisk::new(megabytes << 20), ""),
            TransactionId::Local(1),
        );
        let queues =
            ["a", "b", "c"].map(|group| queue_spec(&format!("Consumer.{group}.VirtualTopic.t"), 1));
        queues
            .iter()
            .for_each(|queue| rig.register("group", queue.clone()));
        rig.begin(&id);
        let body = "x".repeat(100_000);
        (0..50).for_each(|_| {
            rig.publish_in(&id, Address::topic("VirtualTopic.t"), &text(&body))
                .unwrap()
        });
        let expected = if fits {
            Ok(Completion::Pending)
        } else {
            Err(RefusalKind::RolledBack)
        };
        assert_eq!(rig.commit(&id).map_err(|refusal| refusal.kind), expected);
        rig.pass(5000);
        for queue in queues {
            assert_eq!(
                texts(&rig.drain("group", queue)).len(),
                if fits { 50 } else { 0 }
            );
        }
    }
}
