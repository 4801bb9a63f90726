//! Durables that are removed for being offline too long.

use std::time::Duration;

use restante::broker::Seen;

use crate::scenario::{Rig, durable_spec, texts};

const CONFIG: &str = "[topic.t]\nremove_offline_after = \"1day\"";
const HOUR: u64 = 3_600_000;

#[test]
fn the_time_runs_on_across_a_restart() {
    let mut rig = Rig::new(CONFIG);
    rig.register("gone", durable_spec("t", 10));
    rig.register("elsewhere", durable_spec("u", 10));
    rig.consume("present", durable_spec("t", 10));
    rig.pass(20 * HOUR);
    let mut rig = rig.restart();
    rig.pass(3 * HOUR);
    assert!(rig.durable("gone").is_some());
    rig.pass(2 * HOUR);
    let remain = ["gone", "elsewhere", "present"].map(|client_id| rig.durable(client_id).is_some());
    assert_eq!(remain, [false, true, true]);
}

#[test]
fn after_a_long_stop_of_the_broker_subscribers_have_time_to_return() {
    let mut rig = Rig::new(CONFIG);
    rig.register("gone", durable_spec("t", 10));
    let (connection, _) = rig.consume("faithful", durable_spec("t", 10));
    rig.publish("t", &["kept"]);
    rig.leave(connection, Seen::All);
    let mut rig = rig.restart_after(Duration::from_millis(48 * HOUR));
    rig.pass(HOUR / 2);
    assert_eq!(
        texts(&rig.drain("faithful", durable_spec("t", 10))),
        ["kept"]
    );
    rig.pass(HOUR);
    assert!(rig.durable("gone").is_none());
}
