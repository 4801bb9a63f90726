//! Durables that are removed for being offline too long.

use std::time::Duration;

use restante::broker::Seen;

use crate::scenario::{Story, durable_spec, texts};

const CONFIG: &str = "[topic.t]\nremove_offline_after = \"1day\"";
const HOUR: u64 = 3_600_000;

#[test]
fn the_time_runs_on_across_a_restart() {
    let mut story = Story::new(CONFIG);
    story.register("gone", durable_spec("t", 10));
    story.register("elsewhere", durable_spec("u", 10));
    story.consume("present", durable_spec("t", 10));
    story.pass(20 * HOUR);
    let mut story = story.restart();
    story.pass(3 * HOUR);
    assert!(story.durable("gone").is_some());
    story.pass(2 * HOUR);
    let remain =
        ["gone", "elsewhere", "present"].map(|client_id| story.durable(client_id).is_some());
    assert_eq!(remain, [false, true, true]);
}

#[test]
fn after_a_long_stop_of_the_broker_subscribers_have_time_to_return() {
    let mut story = Story::new(CONFIG);
    story.register("gone", durable_spec("t", 10));
    let (connection, _) = story.consume("faithful", durable_spec("t", 10));
    story.publish("t", &["kept"]);
    story.leave(connection, Seen::All);
    let mut story = story.restart_after(Duration::from_millis(48 * HOUR));
    story.pass(HOUR / 2);
    assert_eq!(
        texts(&story.drain("faithful", durable_spec("t", 10))),
        ["kept"]
    );
    story.pass(HOUR);
    assert!(story.durable("gone").is_none());
}
