//! What clients and operators get while the drive does not finish a flush.

use std::time::Duration;

use restante::broker::Seen;
use restante::config::Config;
use restante::message::Address;
use restante::protocol::Loopback;
use restante::protocol::mqtt::MqttSession;
use restante::store::Geometry;

use crate::disk::SimulatedDisk;
use crate::scenario::{START, Scenario, durable_spec, text};
use crate::support::random::Random;

/// A broker with a durable on the topic `t`, on a disk whose flushes never end by themselves.
fn stalling(config: &Config) -> (Scenario, SimulatedDisk) {
    let (disk, geometry) = (
        SimulatedDisk::new(512, Random::new(1)),
        Geometry { segment: 1 << 20 },
    );
    let mut scenario = Scenario::open(config, Box::new(disk.clone()), geometry, START).unwrap();
    let away = scenario.connect("away");
    scenario.client(away).consume(durable_spec("t", 0)).unwrap();
    scenario.client(away).disconnect(Seen::All);
    scenario.wait(Duration::from_secs(2)).unwrap();
    disk.volume().flushes_late = true;
    (scenario, disk)
}

fn end_stall(disk: &SimulatedDisk) {
    disk.volume().flushes_late = false;
    disk.volume().slow_flushes.clear();
}

#[test]
fn with_an_interval_no_more_than_one_is_confirmed_unflushed() {
    let (mut scenario, disk) = stalling(&Config::parse("sync = '100ms'").unwrap());
    let publisher = scenario.connect("publisher");
    let mut is_confirmed_at_once = || {
        scenario.now = scenario.now.after(Duration::from_millis(10));
        scenario.turn().unwrap();
        let mut client = scenario.client(publisher);
        client
            .publish(Address::topic("t"), &text("x"), None)
            .unwrap();
        let fence = client.request_fence();
        scenario.turn().unwrap();
        fence <= scenario.broker.store().durable_revision()
    };
    assert_eq!((0..100).filter(|_| is_confirmed_at_once()).count(), 10);

    end_stall(&disk);
    assert!((0..100).all(|_| is_confirmed_at_once()));
}

#[test]
fn the_broker_is_unhealthy_while_a_flush_takes_seconds() {
    let (mut scenario, disk) = stalling(&Config::parse("").unwrap());
    let publisher = scenario.connect("publisher");
    let mut client = scenario.client(publisher);
    client
        .publish(Address::topic("t"), &text("x"), None)
        .unwrap();
    client.request_fence();
    let mut problems_after = |seconds| {
        scenario.now = scenario.now.after(Duration::from_secs(seconds));
        scenario.turn().unwrap();
        Vec::from_iter(scenario.broker.problems(None).into_iter().map(|it| it.text))
    };
    assert!(problems_after(0).is_empty() && problems_after(4).is_empty());
    assert_eq!(problems_after(2), ["the drive has been flushing for 6 s"]);
    end_stall(&disk);
    assert!(problems_after(0).is_empty());
}

#[test]
fn an_mqtt_ping_is_answered_ahead_of_a_puback_but_never_of_the_connack() {
    const CONNECT: &[u8] = b"\x10\x0d\0\x04MQTT\x04\0\0\0\0\x01c";
    const CONNACK: &[u8] = b"\x20\x02\0\0";
    const PUBLISH: &[u8] = b"\x32\x05\0\x01t\0\x01";
    const PUBACK: &[u8] = b"\x40\x02\0\x01";
    const PINGREQ: &[u8] = b"\xc0\0";
    const PINGRESP: &[u8] = b"\xd0\0";

    let config = Config::parse("").unwrap();
    let ((mut scenario, disk), mut network) = (stalling(&config), Loopback::default());
    let id = network.open(MqttSession::new(&config));
    let mut answer_to = |packets: &[&[u8]]| {
        network.socket(id).input.extend(packets.concat());
        (0..5).for_each(|_| scenario.broker.turn(&mut network, scenario.now).unwrap());
        std::mem::take(&mut network.socket(id).received)
    };
    assert_eq!(answer_to(&[CONNECT, PINGREQ]), b"");
    end_stall(&disk);
    assert_eq!(answer_to(&[]), [CONNACK, PINGRESP].concat());

    disk.volume().flushes_late = true;
    assert_eq!(answer_to(&[PUBLISH, PINGREQ, PINGREQ]), PINGRESP);
    end_stall(&disk);
    assert_eq!(answer_to(&[]), [PUBACK, PINGRESP].concat());
}
