//! Distributed topics over a mesh of peers.

use std::fs;

use restante::config::Config;
use restante::message::Address;

use crate::fixtures::*;
use crate::load::{Load, assert_replicated};
use crate::support::assert_contains;
use crate::support::broker::Broker;
use crate::support::random::Random;
use crate::support::stomp::Client;

#[test]
fn three_members_lose_double_and_reorder_nothing_through_kills_and_cuts() {
    let (mesh, mut random) = (Mesh::of(3), Random::seeded());
    let mut members = [0, 1, 2].map(|member| mesh.start(member, REPLICATED));
    let load = Load::start(
        members.iter().map(|it| it.address).collect(),
        TOPIC,
        200_000,
    );
    for round in 0..24 {
        load.wait_for_more(100 + random.below(400));
        let victim = random.below(3) as usize;
        match round % 3 {
            0 => members[victim].restart(),
            _ => mesh.cables[victim].cut(),
        }
    }
    let confirmed = load.finish();
    assert_replicated(members.iter().map(reader).collect(), &confirmed);
}

#[test]
fn a_member_that_has_not_started_gets_its_share_and_nothing_comes_back() {
    let mesh = Mesh::of(2);
    let mut first = mesh.start(0, REPLICATED);
    publish(first.address, TOPIC, &["one", "two"]);
    first.restart();
    let second = mesh.start(1, REPLICATED);
    let mut far = reader(&second);
    expect_bodies(&mut far, &["one", "two"]);
    publish(second.address, TOPIC, &["three"]);
    expect_bodies(&mut reader(&first), &["one", "two", "three"]);
    publish(first.address, TOPIC, &["four"]);
    expect_bodies(&mut far, &["three", "four"]);
}

#[test]
fn messages_keep_their_ids_headers_and_types() {
    let mesh = Mesh::of(2);
    let [first, second] = [0, 1].map(|member| mesh.start(member, REPLICATED));
    let topic = Address::topic("disquota");
    crate::typed::assert_messages_cross_intact(first.address, second.address, topic);
}

#[test]
fn composites_priorities_and_new_topics_cross_in_publish_order() {
    let tables = "[topic.\"d.>\"]\ndistributed = \"replicated\"\n\
                  [topic.\"d.b\"]\npriorities = true\n";
    let mesh = Mesh::of(2);
    let first = mesh.start(0, tables);
    let mut publisher = Client::connect(first.address, &[]);
    for (to, priority) in [
        ("d.a", "4"),
        ("d.a,/topic/d.b", "1"),
        ("other", "4"),
        ("d.b", "9"),
    ] {
        let to = format!("/topic/{to}");
        publisher.request("SEND", &[("destination", &to), ("priority", priority)], "");
    }
    let second = mesh.start_unplugged(1, "");
    let mut subscriber = Client::durable(second.address, "/topic/>", "all");
    mesh.cables[1].plug_into(second.address);
    for topic in ["d.a", "d.a", "d.b", "d.b", "d.late"] {
        if topic == "d.late" {
            publisher.publish("/topic/d.late", "");
        }
        let message = subscriber.expect("MESSAGE");
        assert_eq!(
            message.header("destination"),
            Some(&*format!("/topic/{topic}"))
        );
    }
}

#[test]
fn a_partitioned_topic_keeps_each_message_on_its_member() {
    let tables = "[topic.\"disquota\"]\ndistributed = \"partitioned\"\n\
                  [topic.\"marks\"]\ndistributed = \"replicated\"\n";
    let mesh = Mesh::of(2);
    let [first, second] = [0, 1].map(|member| mesh.start(member, tables));
    let mut far = Client::durable(
        second.address,
        "/topic/JMSServer2@disquota,/topic/marks",
        "both",
    );
    publish(first.address, "/topic/JMSServer1@disquota", &["stays"]);
    publish(first.address, "/topic/marks", &["crosses"]);
    expect_bodies(&mut far, &["crosses"]);
    expect_bodies(&mut reader(&first), &["stays"]);
}

#[test]
fn a_member_is_named_only_on_its_own_broker() {
    let mesh = Mesh::of(2);
    let first = mesh.start(0, REPLICATED);
    publish(first.address, TOPIC, &["kept"]);
    let mut client = Client::connect(first.address, &[("client-id", "reader")]);
    let by_member = [
        ("id", "1"),
        ("destination", "/topic/JMSServer1@disquota"),
        ("activemq.subscriptionName", "reader"),
    ];
    client.send("SUBSCRIBE", &by_member, "").unwrap();
    expect_bodies(&mut client, &["kept"]);
    publish(first.address, "/topic/someone@example.com", &["no member"]);

    let there = mesh.cables[1].address.to_string();
    for (verb, member, hint) in [
        ("SUBSCRIBE", "JMSServer2", there.as_str()),
        ("SEND", "JMSServer2", &there),
        (
            "SUBSCRIBE",
            "JMSServer9",
            "connect to the broker named JMSServer9",
        ),
    ] {
        let mut client = Client::connect(first.address, &[]);
        let to = format!("/topic/{member}@disquota");
        client
            .send(verb, &[("id", "1"), ("destination", &to)], "")
            .unwrap();
        let error = client.expect("ERROR");
        assert_contains(&error.header("message").unwrap().replace("\\c", ":"), hint);
    }
}

#[test]
fn a_member_whose_store_was_replaced_is_heard_again() {
    let mesh = Mesh::of(2);
    let [mut first, second] = [0, 1].map(|member| mesh.start(member, REPLICATED));
    let mut far = reader(&second);
    for body in ["before", "after", "again"] {
        publish(first.address, TOPIC, &[body]);
        expect_bodies(&mut far, &[body]);
        first.kill();
        fs::remove_dir_all(first.data()).unwrap();
        first.restart();
    }
}

/// Messages are numbered by the clock, which on a replaced host may be behind.
#[test]
fn each_store_numbers_its_messages_under_a_name_of_its_own() {
    let config = Config::parse(&format!("memory = true\n{}", Mesh::of(2).config(0, ""))).unwrap();
    let open = || restante::broker::Broker::open(&config, Default::default()).unwrap();
    assert_ne!(
        open().links()[0].incarnation(),
        open().links()[0].incarnation()
    );
}

#[test]
fn a_full_member_holds_the_rest_back_until_it_has_room() {
    let mesh = Mesh::of(2);
    let first = mesh.start(0, REPLICATED);
    let large = "x".repeat(3000);
    let bodies = [&large, &large, "small", &large, "last"];
    publish(first.address, TOPIC, &bodies);
    let second = mesh.start(1, &format!("{REPLICATED}max_bytes = 5000\n"));
    first.wait_for_log("has reached its limit");
    let mut far = reader(&second);
    for body in bodies {
        let message = far.expect("MESSAGE");
        assert_eq!(message.body, body);
        far.ack(&message).unwrap();
    }
}

#[test]
fn a_message_that_a_member_cannot_take_is_dead_lettered_and_blocks_nothing() {
    let mesh = Mesh::of(2);
    let first = mesh.start(0, REPLICATED);
    let (large, huge) = ("x".repeat(2000), "y".repeat(1 << 20));
    publish(
        first.address,
        TOPIC,
        &["one", &large, "two", &huge, "three"],
    );
    let second = mesh.start(1, "[limits]\nmax_message_bytes = 1000\n");
    expect_bodies(&mut reader(&second), &["one", "two", "three"]);
    let mut letters = listen_to(first.address, "/queue/ActiveMQ.DLQ");
    let mut sizes = [(); 2].map(|()| {
        let letter = letters.expect("MESSAGE");
        let cause = letter.header("dlqDeliveryFailureCause").unwrap();
        assert_contains(cause, "peer JMSServer2");
        assert_contains(cause, "limit");
        letter.body.len()
    });
    sizes.sort_unstable();
    assert_eq!(sizes, [large.len(), huge.len()]);
}

#[test]
fn what_waits_for_a_peer_stays_when_the_peer_leaves_the_config() {
    let mut first: Broker = Mesh::of(2).start(0, REPLICATED);
    publish(first.address, TOPIC, &["one", "two"]);
    first.reconfigure(REPLICATED);
    let warning =
        "the link to peer JMSServer2 is not configured: the 2 messages that wait for it stay";
    assert_contains(&first.log(), warning);
    expect_bodies(&mut reader(&first), &["one", "two"]);
    first.restart();
    assert_contains(&first.log(), warning);
}
