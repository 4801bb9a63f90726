//! What operators see of links, and do with distributed topics.

use std::process::Command;

use restante::cli::stream::Security;
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::support::broker::{BINARY, Broker};
use crate::support::stomp::Client;
use crate::support::{assert_contains, http, wait_for};

fn get(broker: &Broker, path: &str) -> String {
    http::get(broker.http, &Security::Plain, path).1
}

fn items(broker: &Broker, path: &str) -> Value {
    serde_json::from_str::<Value>(&get(broker, path)).unwrap()["items"].take()
}

/// Returns the whole response.
fn change(broker: &Broker, method: &str, path: &str, body: &Value) -> String {
    let (host, body) = (broker.http, body.to_string());
    let request = format!(
        "{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    http::exchange(host, &Security::Plain, request.as_bytes())
}

/// What the admin shell prints.
fn shell(broker: &Broker, command: &str) -> String {
    let url = format!("http://{}", broker.http);
    let mut shell = Command::new(BINARY);
    let output = shell
        .args(["admin", "--url", &url])
        .args(command.split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn wait_for_link(broker: &Broker, state: &str, pending: u64) -> Value {
    wait_for("the link's state and backlog", || {
        let link = items(broker, "/api/v1/links")[0].take();
        (link["state"] == state && link["pending"] == pending).then_some(link)
    })
}

#[test]
fn a_link_shows_its_state_backlog_and_last_error() {
    let mesh = Mesh::of(2);
    let first = mesh.start(0, REPLICATED);
    publish(first.address, TOPIC, &["one", "two"]);
    let link = wait_for_link(&first, "down", 2);
    assert_eq!([&link["name"], &link["kind"]], ["JMSServer2", "peer"]);
    let there = mesh.cables[1].address.to_string();
    assert_contains(link["last_error"].as_str().unwrap(), &there);
    let table = shell(&first, "show links");
    for cell in ["JMSServer2", " down ", " 2 ", &there] {
        assert_contains(&table, cell);
    }
    let series = |name, value| {
        format!("restante_link_{name}{{kind=\"peer\",name=\"JMSServer2\"}} {value}\n")
    };
    assert_contains(&get(&first, "/metrics"), &series("up", 0));
    assert_contains(&get(&first, "/metrics"), &series("pending_messages", 2));
    assert_contains(&get(&first, "/api/v1/store"), "peer JMSServer2");
    assert_eq!(
        items(&first, "/api/v1/durables").as_array().unwrap().len(),
        1
    );

    let second = mesh.start(1, REPLICATED);
    assert_eq!(wait_for_link(&first, "up", 0)["sent"], 2);
    assert_eq!(wait_for_link(&second, "up", 0)["received"], 2);
    assert_contains(&get(&first, "/metrics"), &series("up", 1));
    let own = &items(&first, "/api/v1/connections?sort=protocol")[0];
    assert_eq!(
        [&own["protocol"], &own["consumers"]],
        [&json!("link"), &json!(0)]
    );
}

#[test]
fn a_durable_is_created_on_every_member_even_one_that_is_down() {
    let mesh = Mesh::of(3);
    let [mut first, second] = [0, 1].map(|member| mesh.start(member, REPLICATED));
    wait_for_link(&first, "up", 0);
    let create = |topic| {
        let durable = json!({ "name": "all", "topic": topic, "every_member": true });
        change(&first, "POST", "/api/v1/durables", &durable)
    };
    assert_contains(&create("local"), "is not distributed");
    assert_contains(&create("JMSServer2@disquota"), "connect to JMSServer2");
    shell(&first, "create durable JMSServer1@disquota all everymember");
    let has_it = |member| items(member, "/api/v1/durables?name=all")[0]["topic"] == "disquota";
    wait_for("the durable to spread", || has_it(&second).then_some(()));
    publish(first.address, TOPIC, &["for all"]);
    first.restart();

    let third = mesh.start(2, REPLICATED);
    for member in [&first, &second, &third] {
        expect_bodies(&mut reader(member), &["for all"]);
        expect_bodies(
            &mut Client::durable(member.address, TOPIC, "all"),
            &["for all"],
        );
    }
}

#[test]
fn a_topic_is_replicated_for_as_long_as_an_operator_says_so() {
    let tables = "[topic.marks]\ndistributed = 'replicated'";
    let mesh = Mesh::of(2);
    let [first, second] = [0, 1].map(|member| mesh.start(member, tables));
    let mut far = Client::durable(second.address, "/topic/>", "all");
    for (distributed, crosses) in [
        ("replicated", true),
        ("partitioned", false),
        ("replicated", true),
    ] {
        let properties = json!({ "properties": { "distributed": distributed } });
        let answer = change(&first, "PATCH", "/api/v1/topic?name=disquota", &properties);
        assert_contains(&answer, "200 OK");
        publish(first.address, TOPIC, &[distributed]);
        publish(first.address, "/topic/marks", &["mark"]);
        expect_bodies(&mut far, &[distributed, "mark"][usize::from(!crosses)..]);
    }
}
