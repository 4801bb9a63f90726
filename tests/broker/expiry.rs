//! Messages that expire while nobody reads them.

use std::sync::Mutex;
use std::time::Duration;

use restante::broker::{AckKind, ConsumerSpec, MISSED_PROPERTY, Seen, dead_letters};
use restante::message::{Address, Message, Properties, Value};
use restante::store::Cause;

use crate::scenario::{Rig, durable_spec, properties, queue_spec, text, texts};

fn publish_expiring(rig: &mut Rig, message: &Message<'_>, count: usize) {
    let message = Message {
        expires: Some(rig.now.after(Duration::from_secs(5)).wall),
        ..*message
    };
    for _ in 0..count {
        rig.try_publish(Address::topic("t"), &message).unwrap();
        rig.turn().unwrap();
    }
}

/// Pending, consumed and expired.
fn counts(rig: &Rig, client_id: &str) -> [u64; 3] {
    let (state, id) = (rig.broker.store(), rig.durable(client_id).unwrap());
    let outcomes = state.outcomes(id);
    [
        state.pending(id).messages,
        outcomes[Cause::Consumed],
        outcomes[Cause::Expired],
    ]
}

#[test]
fn behind_one_that_never_expires_they_leave_the_disk_and_each_subscriber_counts_its_own() {
    let mut rig = Rig::new("");
    rig.register("offline", durable_spec("t", 10));
    let (stalled, _) = rig.consume("stalled", durable_spec("t", 10));
    rig.consume(
        "healthy",
        ConsumerSpec {
            auto_ack: true,
            ..durable_spec("t", 10)
        },
    );
    rig.publish("t", &["lasting"]);
    publish_expiring(&mut rig, &text(&"x".repeat(500)), 2000);
    assert!(rig.disk.used() > 1_000_000);

    rig.pass(15_000);
    assert!(
        rig.disk.used() < 100_000,
        "{} bytes are held",
        rig.disk.used()
    );
    assert_eq!(counts(&rig, "offline"), [1, 0, 2000]);
    assert_eq!(counts(&rig, "stalled"), [10, 0, 1991]);
    assert_eq!(counts(&rig, "healthy"), [0, 2001, 0]);

    rig.leave(stalled, Seen::All);
    let mut rig = rig.restart();
    assert_eq!(counts(&rig, "stalled"), [1, 0, 2000]);
    let received = rig.drain("offline", durable_spec("t", 10));
    assert_eq!(texts(&received), ["lasting"]);
    assert_eq!(
        received[0].property(MISSED_PROPERTY),
        Some(Value::Long(2000))
    );
}

#[test]
fn what_a_selector_keeps_out_does_not_count_as_expired() {
    let mut rig = Rig::new("");
    rig.register(
        "picky",
        ConsumerSpec {
            selector: Some("n = 1".into()),
            ..durable_spec("t", 1)
        },
    );
    for n in [1, 2] {
        let properties = properties(&[("n", Value::Int(n))]);
        publish_expiring(
            &mut rig,
            &Message {
                properties: Properties(&properties),
                ..text("")
            },
            700,
        );
    }
    rig.now = rig.now.after(Duration::from_secs(6));
    rig.pass(2000);
    assert_eq!(counts(&rig, "picky"), [0, 0, 700]);
}

#[test]
fn a_topic_can_dead_letter_them_once_for_each_subscriber_that_was_owed_them() {
    let mut rig = Rig::new("[topic.t]\non_expiry = \"dead_letter\"");
    for client_id in ["a", "b", "quick"] {
        rig.register(client_id, durable_spec("t", 10));
    }
    publish_expiring(&mut rig, &text("late"), 1);
    rig.drain("quick", durable_spec("t", 10));
    rig.pass(6000);

    let letters = rig.drain("reader", queue_spec(dead_letters::QUEUE, 10));
    let failed: Vec<_> = letters
        .iter()
        .map(|letter| letter.property(dead_letters::CLIENT_ID_PROPERTY))
        .collect();
    assert_eq!(
        failed,
        ["a", "b"].map(|client_id| Some(Value::Text(client_id)))
    );
    assert_eq!(counts(&rig, "a"), [0, 0, 1]);
}

#[test]
fn a_topics_time_to_live_applies_to_messages_that_have_none() {
    let mut rig = Rig::new("[topic.t]\ntime_to_live = \"30sec\"");
    rig.register("away", durable_spec("t", 10));
    rig.publish("t", &["old"]);
    rig.pass(20_000);
    rig.publish("t", &["new"]);
    rig.pass(20_000);
    assert_eq!(texts(&rig.drain("away", durable_spec("t", 10))), ["new"]);
}

#[test]
fn with_nothing_left_to_do_the_broker_asks_for_no_turn() {
    let mut rig = Rig::new("");
    rig.register("away", durable_spec("t", 10));
    publish_expiring(&mut rig, &text(&"x".repeat(500)), 200);
    rig.publish("t", &["lasting"]);
    rig.pass(15_000);
    assert_eq!(rig.broker.deadline(), restante::time::Moment::NEVER);
}

#[test]
fn the_letters_for_thousands_of_subscribers_are_all_written_within_a_second() {
    let mut rig = Rig::new("[topic.t]\non_expiry = \"dead_letter\"");
    for client_id in 0..3000 {
        rig.register(&client_id.to_string(), durable_spec("t", 10));
    }
    publish_expiring(&mut rig, &text("late"), 2);
    rig.pass(6000);
    assert_eq!(counts(&rig, "2999"), [0, 0, 2]);
    assert_eq!(
        rig.drain("reader", queue_spec(dead_letters::QUEUE, 10))
            .len(),
        6000
    );
}

#[test]
fn one_that_is_in_flight_is_dead_lettered_only_if_it_comes_back() {
    let mut rig = Rig::new("[topic.t]\non_expiry = \"dead_letter\"");
    let [(_, finishing), (failing, _)] =
        ["finishing", "failing"].map(|client_id| rig.consume(client_id, durable_spec("t", 10)));
    publish_expiring(&mut rig, &text("late"), 1);
    rig.pass(7000);
    let received = rig.take(finishing);
    rig.ack(&received[0], None);
    rig.leave(failing, Seen::All);
    rig.pass(1000);
    let letters = rig.drain("reader", queue_spec(dead_letters::QUEUE, 10));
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

    let mut rig = Rig::new("[topic.\">\"]\non_expiry = \"log\"\ntime_to_live = \"5sec\"");
    let topics = ["waiting", "in-flight", "on-the-heap", "at-the-client"];
    rig.register("away", durable_spec(topics[0], 10));
    rig.consume("slow", durable_spec(topics[1], 10));
    let (connection, non_durable) = rig.consume(
        "non_durable",
        ConsumerSpec::new(Address::topic(topics[2].into()), 0),
    );
    let (_, early) = rig.consume("early", durable_spec(topics[3], 10));
    topics
        .iter()
        .for_each(|topic| rig.publish(topic, &["late"]));
    let received = rig.take(early);
    rig.pass(4500);
    rig.answer(&received[0], AckKind::Expired);
    rig.pass(1500);
    rig.client(connection).set_prefetch(non_durable, 1);
    rig.pass(0);
    let lines = LINES.lock().unwrap().clone();
    let logged = topics.map(|topic| lines.iter().filter(|line| line.contains(topic)).count());
    assert_eq!(logged, [1; 4]);
}
