//! Messages that expire while nobody reads them.

use std::time::Duration;

use restante::broker::{ConsumerSpec, MISSED_PROPERTY, Seen, dead_letters};
use restante::message::{Address, Message, Properties, Value};
use restante::store::Cause;

use crate::scenario::{Story, durable_spec, properties, text, texts};

fn publish_expiring(story: &mut Story, message: &Message<'_>, count: usize) {
    let message = Message {
        expires: Some(story.now.after(Duration::from_secs(5))),
        ..*message
    };
    for _ in 0..count {
        story.try_publish(Address::topic("t"), &message).unwrap();
        story.turn().unwrap();
    }
}

/// Pending, consumed and expired.
fn counts(story: &Story, client_id: &str) -> [u64; 3] {
    let (state, id) = (
        story.broker.store().state(),
        story.durable(client_id).unwrap(),
    );
    let outcomes = state.outcomes(id);
    [
        state.pending(id).messages,
        outcomes[Cause::Consumed],
        outcomes[Cause::Expired],
    ]
}

#[test]
fn behind_one_that_never_expires_they_leave_the_disk_and_each_subscriber_counts_its_own() {
    let mut story = Story::new("");
    story.register("offline", durable_spec("t", 10));
    let (stalled, _) = story.consume("stalled", durable_spec("t", 10));
    story.consume(
        "healthy",
        ConsumerSpec {
            auto_ack: true,
            ..durable_spec("t", 10)
        },
    );
    story.publish("t", &["lasting"]);
    publish_expiring(&mut story, &text(&"x".repeat(500)), 2000);
    assert!(story.disk.used() > 1_000_000);

    story.pass(15_000);
    assert!(
        story.disk.used() < 100_000,
        "{} bytes are held",
        story.disk.used()
    );
    assert_eq!(counts(&story, "offline"), [1, 0, 2000]);
    assert_eq!(counts(&story, "stalled"), [10, 0, 1991]);
    assert_eq!(counts(&story, "healthy"), [0, 2001, 0]);

    story.leave(stalled, Seen::All);
    let mut story = story.restart();
    assert_eq!(counts(&story, "stalled"), [1, 0, 2000]);
    let received = story.drain("offline", durable_spec("t", 10));
    assert_eq!(texts(&received), ["lasting"]);
    assert_eq!(
        received[0].property(MISSED_PROPERTY),
        Some(Value::Long(2000))
    );
}

#[test]
fn what_a_selector_keeps_out_does_not_count_as_expired() {
    let mut story = Story::new("");
    story.register(
        "picky",
        ConsumerSpec {
            selector: Some("n = 1".into()),
            ..durable_spec("t", 1)
        },
    );
    for n in [1, 2] {
        let properties = properties(&[("n", Value::Int(n))]);
        publish_expiring(
            &mut story,
            &Message {
                properties: Properties(&properties),
                ..text("")
            },
            700,
        );
    }
    story.now = story.now.after(Duration::from_secs(6));
    story.pass(2000);
    assert_eq!(counts(&story, "picky"), [0, 0, 700]);
}

#[test]
fn a_topic_can_dead_letter_them_once_for_each_subscriber_that_was_owed_them() {
    let mut story = Story::new("[topic.t]\non_expiry = \"dead_letter\"");
    for client_id in ["a", "b", "quick"] {
        story.register(client_id, durable_spec("t", 10));
    }
    publish_expiring(&mut story, &text("late"), 1);
    story.drain("quick", durable_spec("t", 10));
    story.pass(6000);

    let letters = story.drain(
        "reader",
        ConsumerSpec::new(Address::queue(dead_letters::QUEUE.into()), 10),
    );
    let failed: Vec<_> = letters
        .iter()
        .map(|letter| letter.property(dead_letters::CLIENT_ID_PROPERTY))
        .collect();
    assert_eq!(
        failed,
        ["a", "b"].map(|client_id| Some(Value::Text(client_id)))
    );
    assert_eq!(counts(&story, "a"), [0, 0, 1]);
}

#[test]
fn a_topics_time_to_live_applies_to_messages_that_have_none() {
    let mut story = Story::new("[topic.t]\ntime_to_live = \"30sec\"");
    story.register("away", durable_spec("t", 10));
    story.publish("t", &["old"]);
    story.pass(20_000);
    story.publish("t", &["new"]);
    story.pass(20_000);
    assert_eq!(texts(&story.drain("away", durable_spec("t", 10))), ["new"]);
}

#[test]
fn a_durable_is_removed_after_being_offline_too_long_also_across_a_restart() {
    let mut story = Story::new("[topic.t]\nremove_offline_after = \"1hour\"");
    story.register("gone", durable_spec("t", 10));
    story.register("elsewhere", durable_spec("u", 10));
    story.consume("present", durable_spec("t", 10));
    story.pass(59 * 60_000);
    let mut story = story.restart();
    assert!(story.durable("gone").is_some());
    story.pass(2 * 60_000);
    let remain =
        ["gone", "elsewhere", "present"].map(|client_id| story.durable(client_id).is_some());
    assert_eq!(remain, [false, true, true]);
}

#[test]
fn with_nothing_left_to_do_the_broker_asks_for_no_turn() {
    let mut story = Story::new("");
    story.register("away", durable_spec("t", 10));
    publish_expiring(&mut story, &text(&"x".repeat(500)), 200);
    story.publish("t", &["lasting"]);
    story.pass(15_000);
    assert_eq!(story.broker.deadline(), restante::message::Timestamp::NEVER);
}
