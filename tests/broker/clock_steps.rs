//! Rules about elapsed time ignore a step of the wall clock.

use std::time::Duration;

use restante::broker::Timeout;
use restante::message::Timestamp;

use crate::scenario::{Rig, durable_spec, queue_spec, texts};

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;

fn step_clock(rig: &mut Rig, millis: i64) {
    rig.now.wall = Timestamp(rig.now.wall.0.saturating_add_signed(millis));
    rig.pass(0);
}

#[test]
fn a_durable_is_removed_for_time_that_passed_and_not_for_a_step() {
    for step in [30 * DAY, -30 * DAY] {
        let mut rig = Rig::new("[topic.orders]\nremove_offline_after = '7 days'");
        rig.pass(8 * DAY as u64);
        rig.register("before", durable_spec("orders", 1));
        rig.publish("orders", &["kept"]);
        step_clock(&mut rig, step);
        rig.register("during", durable_spec("orders", 1));
        rig.pass(2000);
        step_clock(&mut rig, -step);

        rig.pass(6 * DAY as u64);
        assert!(rig.durable("before").is_some() && rig.durable("during").is_some());
        rig.pass(DAY as u64 + 5000);
        assert!(rig.durable("before").is_none() && rig.durable("during").is_none());
    }
}

#[test]
fn a_step_forward_ends_no_retention() {
    let mut rig = Rig::new("[topic.news]\nretain_for = '1 day'");
    rig.publish("news", &["retained"]);
    step_clock(&mut rig, 30 * DAY);
    rig.publish("news", &["later"]);
    rig.pass(2000);

    let mut late = durable_spec("news", 10);
    late.retroactive = true;
    assert_eq!(texts(&rig.drain("late", late)), ["retained", "later"]);
}

#[test]
fn a_pull_ends_on_time_when_the_clock_goes_back() {
    let mut rig = Rig::new("");
    let (connection, consumer) = rig.consume("reader", queue_spec("empty", 0));
    let timeout = Timeout::After(Duration::from_secs(1));
    rig.client(connection).pull(consumer, 1, timeout);
    step_clock(&mut rig, -HOUR);
    rig.pass(999);
    assert_eq!(rig.inbox.drained, []);
    rig.pass(1);
    assert_eq!(rig.inbox.drained, [consumer]);
}

#[test]
fn one_message_from_a_clock_far_ahead_spoils_the_time_of_no_other() {
    let mut rig = Rig::new("[topic.news]\nretain_for = '1 min'");
    rig.register("away", durable_spec("other", 1));
    step_clock(&mut rig, 365 * DAY);
    rig.publish("other", &["from the future"]);
    step_clock(&mut rig, -365 * DAY);
    let mut rig = rig.restart();
    rig.publish("news", &["now"]);
    let store = rig.broker.store();
    assert_eq!(store.time_of(store.last_stamp()), rig.now.wall);
    rig.pass(62_000);
    assert_eq!(rig.broker.store().live().messages, 1);
}
