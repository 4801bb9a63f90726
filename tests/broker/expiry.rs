//! Messages that expire while nobody reads them.

use std::sync::Mutex;
use std::time::Duration;

use restante::broker::{AckKind, ConsumerSpec, MISSED_PROPERTY, Seen, dead_letters};
use restante::message::{Address, Message, Properties, Value};
use restante::store::Cause;

use crate::scenario::{Story, durable_spec, properties, queue_spec, text, texts};

fn publish_expiring(story: &mut Story, message: &Message<'_>, count: usize) {
    let message = Message {
        expires: Some(story.now.after(Duration::from_secs(5)).wall),
        ..*message
    };
    for _ in 0..count {
        story.try_publish(Address::topic("t"), &message).unwrap();
        story.turn().unwrap();
    }
}

/// Pending, consumed and expired.
fn counts(story: &Story, client_id: &str) -> [u64; 3] {
    let (state, id) = (story.broker.store(), story.durable(client_id).unwrap());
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

    let letters = story.drain("reader", queue_spec(dead_letters::QUEUE, 10));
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
fn with_nothing_left_to_do_the_broker_asks_for_no_turn() {
    let mut story = Story::new("");
    story.register("away", durable_spec("t", 10));
    publish_expiring(&mut story, &text(&"x".repeat(500)), 200);
    story.publish("t", &["lasting"]);
    story.pass(15_000);
    assert_eq!(story.broker.deadline(), restante::time::Moment::NEVER);
}

#[test]
fn the_letters_for_thousands_of_subscribers_are_all_written_within_a_second() {
    let mut story = Story::new("[topic.t]\non_expiry = \"dead_letter\"");
    for client_id in 0..3000 {
        story.register(&client_id.to_string(), durable_spec("t", 10));
    }
    publish_expiring(&mut story, &text("late"), 2);
    story.pass(6000);
    assert_eq!(counts(&story, "2999"), [0, 0, 2]);
    assert_eq!(
        story
            .drain("reader", queue_spec(dead_letters::QUEUE, 10))
            .len(),
        6000
    );
}

#[test]
fn one_that_is_in_flight_is_dead_lettered_only_if_it_comes_back() {
    let mut story = Story::new("[topic.t]\non_expiry = \"dead_letter\"");
    let [(_, finishing), (failing, _)] =
        ["finishing", "failing"].map(|client_id| story.consume(client_id, durable_spec("t", 10)));
    publish_expiring(&mut story, &text("late"), 1);
    story.pass(7000);
    let received = story.take(finishing);
    story.ack(&received[0], None);
    story.leave(failing, Seen::All);
    story.pass(1000);
    let letters = story.drain("reader", queue_spec(dead_letters::QUEUE, 10));
    let failed: Vec<_> = letters
        .iter()
        .map(|letter| letter.property(dead_letters::CLIENT_ID_PROPERTY))
        .collect();
    assert_eq!(failed, [Some(Value::Text("failing"))]);
}

#[test]
fn a_topic_can_log_them_wherever_they_are() {
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    struct Listener;
    impl log::Log for Listener {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            LINES.lock().unwrap().push(record.args().to_string());
        }

        fn flush(&self) {}
    }
    log::set_logger(&Listener).unwrap();
    log::set_max_level(log::LevelFilter::Info);

    let mut story = Story::new("[topic.\">\"]\non_expiry = \"log\"\ntime_to_live = \"5sec\"");
    let topics = ["waiting", "in-flight", "on-the-heap", "at-the-client"];
    story.register("away", durable_spec(topics[0], 10));
    story.consume("slow", durable_spec(topics[1], 10));
    let (connection, plain) = story.consume(
        "plain",
        ConsumerSpec::new(Address::topic(topics[2].into()), 0),
    );
    let (_, early) = story.consume("early", durable_spec(topics[3], 10));
    topics
        .iter()
        .for_each(|topic| story.publish(topic, &["late"]));
    let received = story.take(early);
    story.pass(4500);
    story.answer(&received[0], AckKind::Expired);
    story.pass(1500);
    story.client(connection).set_prefetch(plain, 1);
    story.pass(0);
    let lines = LINES.lock().unwrap().clone();
    let logged = topics.map(|topic| lines.iter().filter(|line| line.contains(topic)).count());
    assert_eq!(logged, [1; 4]);
}
