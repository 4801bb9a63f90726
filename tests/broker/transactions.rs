//! Transactions, where they meet other features.

use restante::broker::{AckKind, Completion, RefusalKind, Seen, Selection, TransactionId, Vote};
use restante::message::{Address, Xid};
use restante::store::disk::MemoryDisk;

use crate::scenario::{Story, queue_spec, text, texts};

fn xa() -> TransactionId {
    TransactionId::Xa(Xid {
        format: 1,
        global: vec![1],
        branch: vec![],
    })
}

/// Too large to be committed within one turn.
fn prepare_large(story: &mut Story) -> Vec<String> {
    let bodies: Vec<_> = (0..3000).map(|n| n.to_string()).collect();
    story.begin(&xa());
    for body in &bodies {
        story
            .publish_in(&xa(), Address::queue("q"), &text(body))
            .unwrap();
    }
    let publisher = story.publisher;
    assert_eq!(story.client(publisher).prepare(&xa()), Ok(Vote::Prepared));
    bodies
}

#[test]
fn every_connection_that_asks_for_a_long_commit_hears_of_its_end() {
    let mut story = Story::new("");
    prepare_large(&mut story);
    let [first, leaving, last] = ["a", "b", "c"].map(|client_id| story.connect(client_id));
    for connection in [first, leaving, last] {
        assert_eq!(
            story.client(connection).commit(&xa()),
            Ok(Completion::Pending)
        );
    }
    story.leave(leaving, Seen::All);
    story.pass(0);
    assert_eq!(story.inbox.finished, [(first, Ok(())), (last, Ok(()))]);
}

#[test]
fn a_long_commit_goes_on_after_a_restart_and_cannot_be_rolled_back() {
    let mut story = Story::new("");
    let bodies = prepare_large(&mut story);
    assert_eq!(story.commit(&xa()), Ok(Completion::Pending));
    let mut story = story.restart();
    let publisher = story.publisher;
    let refusal = story.client(publisher).rollback(&xa()).unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::IllegalState);
    assert_eq!(texts(&story.drain("reader", queue_spec("q", 10))), bodies);
}

#[test]
fn a_commit_needs_room_for_the_virtual_queues_that_came_after_its_sends() {
    let (mut story, id) = (
        Story::on(MemoryDisk::new(4 << 20), ""),
        TransactionId::Local(1),
    );
    story.begin(&id);
    let to = Address::topic("VirtualTopic.t");
    story
        .publish_in(&id, to, &text(&"x".repeat(100_000)))
        .unwrap();
    for group in 0..50 {
        story.register(
            "group",
            queue_spec(&format!("Consumer.{group}.VirtualTopic.t"), 1),
        );
    }
    assert_eq!(
        story.commit(&id).map_err(|refusal| refusal.kind),
        Err(RefusalKind::RolledBack)
    );
    story.pass(1000);
    story.publish(to.name, &["small"]);
    let received = story.drain("group", queue_spec("Consumer.0.VirtualTopic.t", 1));
    assert_eq!(texts(&received), ["small"]);
}

#[test]
fn a_refusal_that_nobody_heard_fails_the_commit() {
    let (mut story, id) = (Story::new(""), TransactionId::Local(1));
    story.begin(&id);
    story
        .publish_in(&id, Address::queue("q"), &text("1"))
        .unwrap();
    let cause = story
        .publish_in(&id, Address::queue("*"), &text("2"))
        .unwrap_err();
    let publisher = story.publisher;
    story.client(publisher).fail_transaction(&id, &cause);
    assert_eq!(
        story.commit(&id).map_err(|refusal| refusal.kind),
        Err(RefusalKind::RolledBack)
    );
    assert!(story.drain("reader", queue_spec("q", 10)).is_empty());
}

#[test]
fn a_prepared_transaction_that_another_connection_rolls_back_is_delivered_again() {
    let mut story = Story::new("");
    story.try_publish(Address::queue("q"), &text("1")).unwrap();
    let (connection, consumer) = story.consume("worker", queue_spec("q", 10));
    story.pass(0);
    let tag = story.take(consumer)[0].tag;
    let mut client = story.client(connection);
    client.begin(&xa()).unwrap();
    client
        .acknowledge(
            consumer,
            Selection::One(tag),
            AckKind::Consumed,
            Some(&xa()),
        )
        .unwrap();
    assert_eq!(client.prepare(&xa()), Ok(Vote::Prepared));
    story.publisher().rollback(&xa()).unwrap();
    story.pass(0);
    assert_eq!(story.take(consumer)[0].redeliveries, 1);
}
