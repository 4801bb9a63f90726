use super::model::{Model, OnFailure, Traits};
use super::*;
use crate::broker::Order;
use crate::store::{LaneId, SubscriptionId};

pub fn delivery(number: u64, priority: u8) -> Unacked {
    let cursor = CursorId {
        lane: LaneId(1),
        subscription: SubscriptionId(1),
    };
    Unacked {
        tag: Tag(number),
        stamp: Stamp(number),
        priority,
        item: Item::Stored {
            cursor,
            seq: Seq(number),
            size: 1,
        },
        is_received: false,
        is_repeat: false,
        told_missed: None,
    }
}

/// Holds deliveries with these priorities, numbered from 1.
fn holding(priorities: &[u8]) -> UnackedQueue {
    let mut queue = UnackedQueue::default();
    for (number, priority) in (1..).zip(priorities) {
        queue.push(delivery(number, *priority));
    }
    queue
}

fn holding_after_reconnection(repeats: &[(u64, u8)]) -> UnackedQueue {
    let mut queue = UnackedQueue::new(true);
    for (number, priority) in repeats {
        queue.push(Unacked {
            is_repeat: true,
            ..delivery(*number, *priority)
        });
    }
    queue
}

fn range(got: &[u64]) -> Range {
    Range {
        first: Some(Stamp(got[0])),
        last: Stamp(got[got.len() - 1]),
        count: got.len(),
        order: Order::Unknown,
        may_be_stale: false,
    }
}

fn consume(queue: &mut UnackedQueue, range: Range) -> Vec<u64> {
    let mut released = Vec::new();
    queue.release_consumed(Selection::Range(range), 1000, &mut released);
    released.iter().map(|it| it.stamp.0).collect()
}

fn acknowledge(queue: &mut UnackedQueue, got: &[u64]) -> Vec<u64> {
    consume(queue, range(got))
}

#[test]
fn a_range_that_nothing_can_have_overtaken_is_settled_whole() {
    assert_eq!(acknowledge(&mut holding(&[4; 5]), &[1, 2, 3]), [1, 2, 3]);
    assert_eq!(
        acknowledge(&mut holding(&[4, 1, 4, 4, 0]), &[1, 2, 3]),
        [1, 2, 3]
    );
}

#[test]
fn a_range_leaves_out_what_a_client_that_sorts_may_have_passed_over() {
    let mut queue = holding(&[4, 1, 4, 4, 9]);
    assert_eq!(acknowledge(&mut queue, &[1, 5, 3, 4]), [1, 3, 4]);
    assert_eq!(acknowledge(&mut queue, &[2]), [2, 5]);
}

#[test]
fn what_a_client_that_sorts_has_certainly_got_is_settled_when_it_closes() {
    let mut queue = holding(&[5, 0, 7, 9, 8]);
    assert_eq!(acknowledge(&mut queue, &[4, 5, 3]), [3, 4]);
    for first in [6, 8, 10] {
        assert!(queue.release_at_close().is_empty());
        queue.push(delivery(first, 6));
        queue.push(delivery(first + 1, 6));
        acknowledge(&mut queue, &[first, first + 1]);
    }
    let released = queue.release_at_close();
    assert_eq!(Vec::from_iter(released.iter().map(|it| it.stamp.0)), [5]);
}

#[test]
fn a_transaction_of_a_client_that_keeps_the_order_is_settled_whole() {
    let in_transaction = Range {
        order: Order::AsSent,
        ..range(&[1, 2, 3])
    };
    assert_eq!(
        consume(&mut holding(&[4, 1, 4, 9]), in_transaction),
        [1, 2, 3]
    );
}

#[test]
fn a_failed_message_is_not_settled_in_place_of_one_with_a_lower_priority() {
    let mut queue = holding(&[4, 5, 1, 4, 9]);
    assert_eq!(acknowledge(&mut queue, &[2, 3, 4]), [2, 4]);
}

#[test]
fn a_batch_that_waits_for_its_retry_is_not_settled_in_place_of_another() {
    let mut queue = holding(&[4; 5]);
    queue.mark_retried(Selection::Range(range(&[1])));
    assert_eq!(acknowledge(&mut queue, &[2, 1, 4]), [2, 4]);
    assert_eq!(acknowledge(&mut queue, &[3, 5]), [1, 3, 5]);
}

#[test]
fn what_a_poison_ack_leaves_in_doubt_never_passes_for_consumed() {
    let (mut queue, mut poisoned) = (holding(&[4, 1, 4, 4, 0, 9]), Vec::new());
    queue.release(Selection::Range(range(&[1, 2, 3])), &mut poisoned);
    assert_eq!(Vec::from_iter(poisoned.iter().map(|it| it.stamp.0)), [1, 3]);
    assert_eq!(acknowledge(&mut queue, &[4, 5]), [4, 5]);
    assert_eq!(acknowledge(&mut queue, &[6]), [6]);
}

#[test]
fn a_range_from_the_connection_before_settles_only_its_ends() {
    let mut queue = holding_after_reconnection(&[(1, 4), (2, 4), (5, 4)]);
    let stale = Range {
        may_be_stale: true,
        ..range(&[1, 3, 5])
    };
    assert_eq!(consume(&mut queue, stale), [1, 5]);
}

#[test]
fn copies_from_the_connection_before_do_not_stand_in_for_later_deliveries() {
    let mut queue = holding_after_reconnection(&[(1, 4), (2, 4), (3, 9), (4, 9)]);
    assert_eq!(acknowledge(&mut queue, &[1, 2, 1, 2]), [1, 2]);
}

#[test]
fn a_count_that_nothing_explains_is_not_carried_over() {
    let mut queue = holding(&[4; 6]);
    let too_high = Range {
        count: 3,
        ..range(&[1, 2])
    };
    assert_eq!(consume(&mut queue, too_high), [1, 2]);
    assert_eq!(acknowledge(&mut queue, &[3, 4, 5]), [3, 4, 5]);
}

#[test]
fn a_commit_of_copies_leaves_out_what_another_consumer_had_between_them() {
    let mut queue = holding_after_reconnection(&[(1, 4), (2, 4), (3, 4), (4, 4), (5, 4)]);
    queue.mark_received(Selection::Stamped(Stamp(5)));
    let commit = Range {
        order: Order::Blocking,
        may_be_stale: true,
        ..range(&[1, 3, 5])
    };
    assert_eq!(consume(&mut queue, commit), [1, 5]);
}

#[test]
fn a_client_that_sorts_gets_credit_for_its_whole_count() {
    let mut queue = holding(&[0, 9, 9, 9, 9, 0]);
    queue.mark_received(Selection::Range(range(&[2, 3, 4, 5, 1])));
    assert_eq!(queue.unreceived(), 1);

    let mut queue = holding(&[0, 9, 9, 9, 9, 0]);
    acknowledge(&mut queue, &[2, 3, 4, 5, 1]);
    assert_eq!(queue.unreceived(), 1);
}

fn for_each_model(on_failure: OnFailure, reconnects: bool, check: impl Fn(Model) -> bool) {
    for (sorts, priorities) in [(false, 1), (false, 2), (false, 10), (true, 2), (true, 10)] {
        for seed in 0..200 {
            let traits = Traits {
                sorts,
                priorities,
                on_failure,
                reconnects,
                is_transacted: on_failure != OnFailure::Forget && seed % 4 == 0,
            };
            assert!(check(Model::run(traits, seed)), "seed {seed}, {traits:?}");
        }
    }
}

#[test]
fn nothing_is_settled_that_the_application_has_not_acknowledged() {
    for on_failure in [OnFailure::Never, OnFailure::Block, OnFailure::Forget] {
        for reconnects in [false, true] {
            for_each_model(on_failure, reconnects, |model| model.lost.is_empty());
        }
    }
}

#[test]
fn everything_is_settled_once_a_client_has_caught_up() {
    for_each_model(OnFailure::Never, false, |model| model.pending() == 0);
}
