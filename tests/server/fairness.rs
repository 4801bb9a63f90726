//! One client's habits are no other client's problem.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use crate::support::broker::Broker;
use crate::support::stomp::{Client, encode};

#[test]
fn a_quiet_client_is_served_during_a_flood() {
    let broker = Broker::start();
    let mut flooder = Client::connect(broker.address, &[]);
    let burst = encode("SEND", &[("destination", "/topic/nobody")], "x").repeat(50_000);
    flooder.write(&burst).unwrap();
    let is_served = AtomicBool::new(false);
    thread::scope(|scope| {
        let flood = scope.spawn(|| {
            (0..500).any(|_| {
                flooder.write(&burst).unwrap();
                is_served.load(Relaxed)
            })
        });
        Client::connect(broker.address, &[]).publish("/queue/q", "through");
        is_served.store(true, Relaxed);
        assert!(flood.join().unwrap(), "it was served only after the flood");
    });
}

#[test]
fn a_subscriber_that_stops_reading_slows_nobody_fills_no_heap_and_misses_nothing() {
    let broker = Broker::start();
    let [mut stalled, mut healthy, mut publisher] =
        [(); 3].map(|()| Client::connect(broker.address, &[]));
    stalled.subscribe("/topic/t", &[]);
    healthy.subscribe("/topic/t", &[]);
    let body = |number: usize| format!("{number:08}").repeat(16 << 10);
    let count = 768;
    for number in 0..count {
        publisher.publish("/topic/t", &body(number));
        assert!(healthy.expect("MESSAGE").body == body(number));
    }
    let heap = broker.status("RssAnon");
    assert!(heap < 48 << 10, "{heap} KiB for a backlog of 96 MiB");
    for number in 0..count {
        assert!(stalled.expect("MESSAGE").body == body(number));
    }
}

#[test]
fn a_consumer_with_a_full_buffer_still_gets_its_frames_read() {
    let broker = Broker::start();
    let [mut full, mut other] = [(); 2].map(|()| Client::connect(broker.address, &[]));
    full.subscribe("/topic/t", &[]);
    for _ in 0..24 {
        other.publish("/topic/t", &"x".repeat(1 << 20));
    }
    other.subscribe("/queue/back", &[]);
    let headers = [("destination", "/queue/back")];
    full.send("SEND", &headers, "heard").unwrap();
    assert_eq!(other.expect("MESSAGE").body, "heard");
}

#[test]
fn a_pipeline_of_subscriptions_is_spread_over_turns() {
    let broker = Broker::start();
    let mut client = Client::connect(broker.address, &[]);
    client.publish("/queue/q", "early");
    let subscribe = |number: usize| {
        let id = number.to_string();
        let headers = [("destination", "/queue/q"), ("id", &id), ("receipt", &id)];
        encode("SUBSCRIBE", &headers, "")
    };
    client
        .write(&(0..200).map(subscribe).collect::<String>())
        .unwrap();
    let commands: Vec<_> = (0..=200)
        .map(|_| client.receive().unwrap().command)
        .collect();
    let delivered_after = commands.iter().position(|command| command == "MESSAGE");
    assert!(delivered_after.unwrap() <= 32, "{delivered_after:?}");
}
