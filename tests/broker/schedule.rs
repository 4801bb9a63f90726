//! Delayed delivery.

use restante::message::{Address, Message, Properties, Timestamp, Value};
use std::time::Duration;

use crate::scenario::{Rig, properties, queue_spec, text, texts};

fn send_delayed(rig: &mut Rig, millis: i32, message: Message<'_>) {
    let delay = properties(&[("AMQ_SCHEDULED_DELAY", Value::Int(millis))]);
    let message = Message {
        properties: Properties(&delay),
        ..message
    };
    rig.try_publish(Address::queue("q"), &message).unwrap();
}

#[test]
fn the_time_to_live_starts_when_the_delay_ends_also_after_a_restart() {
    let mut rig = Rig::new("");
    let message = Message {
        expires: Some(Timestamp(rig.now.wall.0 + 1000)),
        ..text("late")
    };
    send_delayed(&mut rig, 5000, message);
    let mut rig = rig.restart();
    rig.pass(4900);
    assert!(rig.drain("early", queue_spec("q", 1)).is_empty());
    rig.pass(600);
    assert_eq!(texts(&rig.drain("on time", queue_spec("q", 1))), ["late"]);
}

#[test]
fn more_than_are_kept_in_order_on_the_heap_all_come_in_the_order_of_their_times() {
    const COUNT: i32 = 67_000;
    let mut rig = Rig::new("");
    for delay in (1..=COUNT).rev() {
        send_delayed(&mut rig, delay, text(&delay.to_string()));
    }
    rig.now = rig.now.after(Duration::from_secs(100));
    let received = rig.drain("reader", queue_spec("q", 1));
    let delays = received
        .iter()
        .map(|received| received.text().parse::<i32>().unwrap());
    assert!(delays.eq(1..=COUNT));
}
