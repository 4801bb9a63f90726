//! The bridge, against Debian's ActiveMQ.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::Command;

use restante::message::Address;

use crate::cable::Cable;
use crate::fixtures::*;
use crate::load::{Load, assert_complete_and_in_order, drain};
use crate::support::broker::Broker;
use crate::support::random::Random;
use crate::support::stomp::Client;

fn activemq() -> OtherServer {
    let [address] = free_addresses();
    let mut command = Command::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/clients/activemq"
    ));
    command.args(["activemq", &address.port().to_string()]);
    OtherServer::start(command, address)
}

fn bridge(name: &str, address: SocketAddr, routes: &str) -> String {
    format!("[[bridge]]\nname = '{name}'\naddress = '{address}'\n{routes}\n")
}

#[test]
#[ignore = "needs ActiveMQ: tests/run links"]
fn messages_cross_both_ways_intact_and_never_come_back() {
    let old = activemq();
    let routes = "send = ['topic://both.>', 'queue://out.*']\n\
                  receive = ['topic://>', 'topic://both.a', 'queue://in']";
    let new = Broker::with_config(&bridge("old", old.address, routes));
    // The queue is subscribed to last, so this shows that the topics are too.
    publish(old.address, "/queue/in", &["inward"]);
    assert_eq!(first_in(new.address, "/queue/in").body, "inward");

    let mut readers =
        [old.address, new.address].map(|at| Client::durable(at, "/topic/both.a", "r"));
    let mut everything = Client::durable(new.address, "/topic/>", "everything");
    for (at, body) in [
        (new.address, "one"),
        (old.address, "two"),
        (new.address, "three"),
        (old.address, "four"),
    ] {
        let headers = [
            ("destination", "/topic/both.a"),
            ("persistent", "true"),
            ("colour", "red"),
        ];
        Client::connect(at, &[]).request("SEND", &headers, body);
        let [there, here] = readers.each_mut().map(|it| it.expect("MESSAGE"));
        assert_eq!([&there.body, &here.body], [body; 2]);
        assert_eq!(
            [there.header("colour"), here.header("colour")],
            [Some("red"); 2]
        );
        expect_bodies(&mut everything, &[body]);
    }

    let cross = crate::typed::assert_messages_cross_intact;
    cross(new.address, old.address, Address::queue("out.typed"));
    drop((readers, everything));
    let newer = Broker::with_config(&bridge("back", old.address, "receive = 'queue://typed'"));
    cross(old.address, newer.address, Address::queue("typed"));
}

#[test]
#[ignore = "needs ActiveMQ: tests/run links"]
fn nothing_is_lost_through_kills_and_cuts_and_nothing_arrives_twice() {
    let (mut old, mut random) = (activemq(), Random::seeded());
    let cable = Cable::to(old.address);
    let routes = "send = ['topic://out', 'queue://out']\nreceive = 'queue://in'";
    let mut new = Broker::with_config(&bridge("old", cable.address, routes));
    drop(Client::durable(old.address, "/topic/out", "reader"));
    let outward = Load::start(vec![new.address], "/topic/out,/queue/out", 200);
    let inward = Load::start(vec![old.address], "/queue/in", 20_000);
    for round in 0..6 {
        inward.wait_for_more(20 + random.below(40));
        match round % 3 {
            0 => new.restart(),
            _ => cable.cut(),
        }
    }
    let (outward, inward) = (outward.finish(), inward.finish());
    old.restart();

    let received = drain(listen_to(new.address, "/queue/in"), 1);
    assert_complete_and_in_order(&received, &inward);

    let mut reader = Client::connect(old.address, &[("client-id", "reader")]);
    let headers = [
        ("id", "1"),
        ("destination", "/topic/out"),
        ("activemq.subscriptionName", "reader"),
    ];
    reader.send("SUBSCRIBE", &headers, "").unwrap();
    for reader in [reader, listen_to(old.address, "/queue/out")] {
        // Towards ActiveMQ a message may be repeated.
        let (mut received, mut seen) = (drain(reader, 1), BTreeSet::new());
        received.entry(0).or_default().retain(|it| seen.insert(*it));
        assert_complete_and_in_order(&received, &outward);
    }
}
