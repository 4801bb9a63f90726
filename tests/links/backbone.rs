//! Replicated topics through Debian's NATS server.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use restante::message::envelope::{Envelope, Place};
use restante::message::{Address, Body, BodyKind, Message};
use restante::protocol::nats::codec;
use serde_json::{Value, json};

use crate::cable::Cable;
use crate::fixtures::*;
use crate::load::{Load, assert_replicated};
use crate::support::broker::Broker;
use crate::support::certificates::Certificates;
use crate::support::random::Random;
use crate::support::{PATIENCE, assert_contains};

fn nats(address: SocketAddr, arguments: &[&str]) -> OtherServer {
    let mut command = Command::new("nats-server");
    // Debian puts it where only root's path looks.
    command.env("PATH", format!("{}:/usr/sbin", env!("PATH")));
    command.args(["--jetstream", "--store_dir", ".", "--addr", "127.0.0.1"]);
    command
        .args(["--port", &address.port().to_string()])
        .args(arguments);
    OtherServer::start(command, address)
}

fn cluster() -> [OtherServer; 3] {
    let addresses: [_; 6] = free_addresses();
    let routes: Vec<_> = addresses[3..]
        .iter()
        .map(|it| format!("nats://{it}"))
        .collect();
    [0, 1, 2].map(|node| {
        let name = format!("node{node}");
        let arguments = [
            ["--name", &name],
            ["--cluster_name", "test"],
            ["--cluster", &routes[node]],
            ["--routes", &routes.join(",")],
        ];
        nats(addresses[node], arguments.as_flattened())
    })
}

fn config(name: &str, addresses: &[String], keys: &str) -> String {
    format!("name = '{name}'\n{REPLICATED}[backbone]\naddress = {addresses:?}\n{keys}")
}

/// It has the durable `reader` before it first hears from the backbone.
fn member(config: &str) -> Broker {
    let mut broker = Broker::start();
    drop(reader(&broker));
    broker.reconfigure(config);
    broker
}

#[test]
#[ignore = "needs nats-server: tests/run links"]
fn three_members_lose_double_and_reorder_nothing_when_a_node_dies() {
    let (mut nodes, mut random) = (cluster(), Random::seeded());
    let cables = nodes.each_ref().map(|node| Cable::to(node.address));
    let mut addresses = cables.each_ref().map(|cable| cable.address.to_string());
    let mut members = ["one", "two", "three.example"].map(|name| {
        addresses.rotate_left(1);
        member(&config(name, &addresses, ""))
    });
    for member in &members {
        member.wait_for_log("the link to backbone RESTANTE is up");
    }
    let load = Load::start(
        members.iter().map(|it| it.address).collect(),
        TOPIC,
        200_000,
    );
    for round in 0..9 {
        load.wait_for_more(500 + random.below(500));
        let victim = random.below(3) as usize;
        match round {
            1 | 7 => members[victim].restart(),
            4 => nodes[stream_leader(nodes[0].address)].kill(),
            _ => cables[victim].cut(),
        }
    }
    let confirmed = load.finish();
    assert_replicated(members.iter().map(reader).collect(), &confirmed);
}

/// Makes a request about the stream.
fn ask(address: SocketAddr, action: &str, body: &str) -> Value {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut request = b"CONNECT {}\r\nSUB answer 1\r\n".to_vec();
    let subject = format!("$JS.API.STREAM.{action}.RESTANTE");
    codec::publish(subject, "answer", body.as_bytes(), &mut request);
    socket.write_all(&request).unwrap();
    let mut lines = BufReader::new(socket).lines().map(Result::unwrap);
    let answer = lines.find(|line| line.starts_with('{')).unwrap();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    assert_eq!(answer["error"], Value::Null);
    answer
}

fn stream_leader(address: SocketAddr) -> usize {
    let answer = ask(address, "INFO", "");
    assert_eq!(answer["config"]["num_replicas"], 3);
    let leader = answer["cluster"]["leader"].as_str().unwrap();
    leader.strip_prefix("node").unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs nats-server: tests/run links"]
fn a_late_member_gets_its_share_and_what_cannot_cross_blocks_nothing() {
    let [address] = free_addresses();
    let _server = nats(address, &[]);
    let config = |name| config(name, &[format!("nats://{address}")], "");
    let first = member(&config("first"));
    first.wait_for_log("is up");
    let mut stranger = TcpStream::connect(address).unwrap();
    stranger
        .write_all(b"CONNECT {}\r\nPUB restante.RESTANTE.x 4\r\njunk\r\n")
        .unwrap();
    assert_eq!(first_in(first.address, "/queue/ActiveMQ.DLQ").body, "junk");

    let (large, too_large) = ("x".repeat(1_000_000), "y".repeat(1 << 20));
    let mut bodies = vec!["one", &too_large];
    bodies.extend([large.as_str(); 20]);
    bodies.push("two");
    publish(first.address, TOPIC, &bodies);
    let letter = first_in(first.address, "/queue/ActiveMQ.DLQ");
    assert_contains(
        letter.header("dlqDeliveryFailureCause").unwrap(),
        "NATS allows 1048576",
    );

    let second = member(&config("second"));
    bodies.remove(1);
    expect_bodies(&mut reader(&second), &bodies);
    let topic = Address::topic("disquota");
    crate::typed::assert_messages_cross_intact(first.address, second.address, topic);
    assert!(!second.log().contains("is down"));
}

#[test]
#[ignore = "needs nats-server: tests/run links"]
fn members_log_in_over_tls() {
    let (certificates, [address]) = (Certificates::generate(), free_addresses());
    let Certificates {
        authority,
        certificate,
        key,
        ..
    } = &certificates;
    let arguments = [
        "--tls",
        "--tlscert",
        certificate,
        "--tlskey",
        key,
        "--user",
        "link",
        "--pass",
        "secret",
    ];
    let _server = nats(address, &arguments);
    let secure = |name, password| {
        let keys = format!("user = 'link'\npassword = '{password}'\nca = '{authority}'");
        config(
            name,
            &[format!("tls://localhost:{}", address.port())],
            &keys,
        )
    };
    let mut first = member(&config("first", &[address.to_string()], ""));
    publish(first.address, TOPIC, &["waits"]);
    first.wait_for_log("the server requires TLS");
    first.reconfigure(&secure("first", "wrong"));
    first.wait_for_log("Authorization Violation");
    first.reconfigure(&secure("first", "secret"));
    expect_bodies(
        &mut reader(&member(&secure("second", "secret"))),
        &["waits"],
    );
}

#[test]
#[ignore = "needs nats-server: tests/run links"]
fn a_copy_behind_a_hole_in_the_stream_waits_for_the_resend() {
    let [address] = free_addresses();
    let _server = nats(address, &[]);
    let member = member(&config("reader", &[address.to_string()], ""));
    member.wait_for_log("is up");
    let mut frames = b"CONNECT {}\r\n".to_vec();
    // An election loses 2, which is sent again with 3. Later, 4 and 5 age out of the stream.
    // Then the member comes back with a new store, and a clock that is behind.
    for (incarnation, number, previous, confirmed) in [
        (1, 1, 0, 0),
        (1, 3, 2, 1),
        (1, 2, 0, 0),
        (1, 3, 2, 0),
        (1, 3, 0, 0),
        (1, 6, 5, 4),
        (2, 4, 0, 0),
    ] {
        let (text, mut payload) = (u64::to_string(&number), Vec::new());
        let envelope = Envelope {
            origin: "other",
            incarnation,
            place: Place {
                number,
                previous,
                confirmed,
            },
            topic: "disquota",
            message: Message {
                body: Body::plain(BodyKind::Text, text.as_bytes()),
                ..Message::default()
            },
        };
        envelope.encode(&mut payload);
        codec::publish("restante.RESTANTE.other", "", &payload, &mut frames);
    }
    let mut subscriber = reader(&member);
    let mut other = TcpStream::connect(address).unwrap();
    other.write_all(&frames).unwrap();
    expect_bodies(&mut subscriber, &["1", "2", "3", "6", "4"]);
    member.wait_for_log("left the backbone before they got here");
}

#[test]
#[ignore = "needs nats-server: tests/run links"]
fn members_log_in_by_token() {
    let [address] = free_addresses();
    let _server = nats(address, &["--auth", "secret"]);
    let config = |name, token| config(name, &[address.to_string()], &format!("token = '{token}'"));
    let mut first = member(&config("first", "wrong"));
    publish(first.address, TOPIC, &["waits"]);
    first.wait_for_log("Authorization Violation");
    first.reconfigure(&config("first", "secret"));
    let second = member(&config("second", "secret"));
    expect_bodies(&mut reader(&second), &["waits"]);
}

#[test]
#[ignore = "needs nats-server: tests/run links"]
fn a_full_stream_holds_the_rest_back_in_order_until_it_has_room() {
    let [address] = free_addresses();
    let _server = nats(address, &[]);
    let limit_stream = |action, max_bytes: u32| {
        let subjects = ["restante.RESTANTE.*"];
        let settings = json!({ "name": "RESTANTE", "subjects": subjects, "discard": "new", "max_bytes": max_bytes });
        ask(address, action, &settings.to_string());
    };
    limit_stream("CREATE", 5000);
    // They wait for the link, so the small ones leave before the second large one is refused.
    let unplugged = Cable::new();
    let mut first = member(&config("first", &[unplugged.address.to_string()], ""));
    let large = "x".repeat(3000);
    let bodies = [&large, &large, "small", &large, "last"];
    publish(first.address, TOPIC, &bodies);
    first.reconfigure(&config("first", &[address.to_string()], ""));
    first.wait_for_log("maximum bytes exceeded");

    let second = member(&config("second", &[address.to_string()], ""));
    let mut far = reader(&second);
    expect_bodies(&mut far, &bodies[..1]);
    limit_stream("UPDATE", 50_000);
    publish(first.address, TOPIC, &["end"]);
    expect_bodies(&mut far, &[&bodies[1..], &["end"]].concat());
}

#[test]
#[ignore = "needs nats-server: tests/run links"]
fn a_link_keeps_to_the_limits_of_a_lone_leaf_node() {
    let ([address, hub], directory) = (free_addresses(), tempfile::tempdir().unwrap());
    let settings = directory.path().join("nats.conf");
    let text = format!(
        "server_name: leaf\njetstream {{ limits {{ max_request_batch: 7, max_ack_pending: 100 }} }}\nleafnodes {{ remotes: [{{ url: \"nats://{hub}\" }}] }}"
    );
    std::fs::write(&settings, text).unwrap();
    let _server = nats(address, &["--config", settings.to_str().unwrap()]);
    let unplugged = Cable::new();
    let mut first = member(&config("first", &[unplugged.address.to_string()], ""));
    let large = "x".repeat(900_000);
    let bodies = [vec![large.as_str(); 200], vec!["small"; 500]].concat();
    publish(first.address, TOPIC, &bodies);
    first.reconfigure(&config("first", &[address.to_string()], ""));
    let second = member(&config("second", &[address.to_string()], ""));
    let mut reader = reader(&second);
    for body in bodies {
        let message = reader.expect("MESSAGE");
        assert!(message.body == body, "{} bytes", message.body.len());
        reader.ack(&message).unwrap();
    }
    assert!(!first.log().contains("is down") && !second.log().contains("is down"));
}
