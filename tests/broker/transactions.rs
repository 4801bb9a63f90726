//! Transactions, where they meet other features.

use restante::broker::{AckKind, Completion, RefusalKind, Seen, Selection, TransactionId, Vote};
use restante::message::{Address, Xid};
use restante::store::disk::MemoryDisk;

use crate::scenario::{Rig, queue_spec, text, texts};

fn xa() -> TransactionId {
    TransactionId::Xa(Xid {
        format: 1,
        global: vec![1],
        branch: vec![],
    })
}

/// Too large to be committed within one turn.
fn prepare_large(rig: &mut Rig) -> Vec<String> {
    let bodies: Vec<_> = (0..3000).map(|n| n.to_string()).collect();
    rig.begin(&xa());
    for body in &bodies {
        rig.publish_in(&xa(), Address::queue("q"), &text(body))
            .unwrap();
    }
    let publisher = rig.publisher;
    assert_eq!(rig.client(publisher).prepare(&xa()), Ok(Vote::Prepared));
    bodies
}

#[test]
fn every_connection_that_asks_for_a_long_commit_hears_of_its_end() {
    let mut rig = Rig::new("");
    prepare_large(&mut rig);
    let [first, leaving, last] = ["a", "b", "c"].map(|client_id| rig.connect(client_id));
    for connection in [first, leaving, last] {
        assert_eq!(
            rig.client(connection).commit(&xa()),
            Ok(Completion::Pending)
        );
    }
    rig.leave(leaving, Seen::All);
    rig.pass(0);
    assert_eq!(rig.inbox.finished, [(first, Ok(())), (last, Ok(()))]);
}

#[test]
fn a_long_commit_goes_on_after_a_restart_and_cannot_be_rolled_back() {
    let mut rig = Rig::new("");
    let bodies = prepare_large(&mut rig);
    assert_eq!(rig.commit(&xa()), Ok(Completion::Pending));
    let mut rig = rig.restart();
    let publisher = rig.publisher;
    let refusal = rig.client(publisher).rollback(&xa()).unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::IllegalState);
    assert_eq!(texts(&rig.drain("reader", queue_spec("q", 10))), bodies);
}

#[test]
fn a_commit_needs_room_for_the_virtual_queues_that_came_after_its_sends() {
    let (mut rig, id) = (
        Rig::on(MemoryDisk::new(4 << 20), ""),
        TransactionId::Local(1),
    );
    rig.begin(&id);
    let to = Address::topic("VirtualTopic.t");
    rig.publish_in(&id, to, &text(&"x".repeat(100_000)))
        .unwrap();
    for group in 0..50 {
        rig.register(
            "group",
            queue_spec(&format!("Consumer.{group}.VirtualTopic.t"), 1),
        );
    }
    assert_eq!(
        rig.commit(&id).map_err(|refusal| refusal.kind),
        Err(RefusalKind::RolledBack)
    );
    rig.pass(1000);
    rig.publish(to.name, &["small"]);
    let received = rig.drain("group", queue_spec("Consumer.0.VirtualTopic.t", 1));
    assert_eq!(texts(&received), ["small"]);
}

#[test]
fn a_refusal_that_nobody_heard_fails_the_commit() {
    let (mut rig, id) = (Rig::new(""), TransactionId::Local(1));
    rig.begin(&id);
    rig.publish_in(&id, Address::queue("q"), &text("1"))
        .unwrap();
    let cause = rig
        .publish_in(&id, Address::queue("*"), &text("2"))
        .unwrap_err();
    let publisher = rig.publisher;
    rig.client(publisher).fail_transaction(&id, &cause);
    assert_eq!(
        rig.commit(&id).map_err(|refusal| refusal.kind),
        Err(RefusalKind::RolledBack)
    );
    assert!(rig.drain("reader", queue_spec("q", 10)).is_empty());
}

#[test]
fn a_prepared_transaction_that_another_connection_rolls_back_is_delivered_again() {
    let mut rig = Rig::new("");
    rig.try_publish(Address::queue("q"), &text("1")).unwrap();
    let (connection, consumer) = rig.consume("worker", queue_spec("q", 10));
    rig.pass(0);
    let tag = rig.take(consumer)[0].tag;
    let mut client = rig.client(connection);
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
    rig.publisher().rollback(&xa()).unwrap();
    rig.pass(0);
    assert_eq!(rig.take(consumer)[0].redeliveries, 1);
}
