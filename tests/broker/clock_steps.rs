//! Rules about elapsed time ignore a step of the wall clock.

use std::time::Duration;

use restante::broker::Timeout;
use restante::message::Timestamp;

use crate::scenario::{Story, durable_spec, queue_spec, texts};

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;

fn step_clock(story: &mut Story, millis: i64) {
    story.now.wall = Timestamp(story.now.wall.0.saturating_add_signed(millis));
    story.pass(0);
}

#[test]
fn a_durable_is_removed_for_time_that_passed_and_not_for_a_step() {
    for step in [30 * DAY, -30 * DAY] {
        let mut story = Story::new("[topic.orders]\nremove_offline_after = '7 days'");
        story.pass(8 * DAY as u64);
        story.register("before", durable_spec("orders", 1));
        story.publish("orders", &["kept"]);
        step_clock(&mut story, step);
        story.register("during", durable_spec("orders", 1));
        story.pass(2000);
        step_clock(&mut story, -step);

        story.pass(6 * DAY as u64);
        assert!(story.durable("before").is_some() && story.durable("during").is_some());
        story.pass(DAY as u64 + 5000);
        assert!(story.durable("before").is_none() && story.durable("during").is_none());
    }
}

#[test]
fn a_step_forward_ends_no_retention() {
    let mut story = Story::new("[topic.news]\nretain_for = '1 day'");
    story.publish("news", &["retained"]);
    step_clock(&mut story, 30 * DAY);
    story.publish("news", &["later"]);
    story.pass(2000);

    let mut late = durable_spec("news", 10);
    late.retroactive = true;
    assert_eq!(texts(&story.drain("late", late)), ["retained", "later"]);
}

#[test]
fn a_pull_ends_on_time_when_the_clock_goes_back() {
    let mut story = Story::new("");
    let (connection, consumer) = story.consume("reader", queue_spec("empty", 0));
    let timeout = Timeout::After(Duration::from_secs(1));
    story.client(connection).pull(consumer, 1, timeout);
    step_clock(&mut story, -HOUR);
    story.pass(999);
    assert_eq!(story.inbox.drained, []);
    story.pass(1);
    assert_eq!(story.inbox.drained, [consumer]);
}

#[test]
fn one_message_from_a_clock_far_ahead_spoils_the_time_of_no_other() {
    let mut story = Story::new("[topic.news]\nretain_for = '1 min'");
    story.register("away", durable_spec("other", 1));
    step_clock(&mut story, 365 * DAY);
    story.publish("other", &["from the future"]);
    step_clock(&mut story, -365 * DAY);
    let mut story = story.restart();
    story.publish("news", &["now"]);
    let store = story.broker.store();
    assert_eq!(store.time_of(store.last_stamp()), story.now.wall);
    story.pass(62_000);
    assert_eq!(story.broker.store().live().messages, 1);
}
