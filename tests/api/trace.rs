//! Tracing a message.

use serde_json::{Value, json};

use crate::client::{Api, settle, start};
use crate::support::stomp::Client;

/// For each copy: by subscription, the state and any cause.
pub fn fates(trace: &Value) -> Value {
    let of_copy = |copy: &Value| {
        let fates = copy["subscriptions"].as_array().unwrap().iter();
        let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let fate = |fate: &Value| {
            (
                word(&fate["name"]),
                [word(&fate["state"]), word(&fate["cause"])]
                    .join(" ")
                    .trim()
                    .to_owned(),
            )
        };
        fates.map(fate).collect::<Value>()
    };
    trace["copies"]
        .as_array()
        .unwrap()
        .iter()
        .map(of_copy)
        .collect()
}

fn trace(api: &Api, id: &str) -> Value {
    fates(&api.get(&format!("trace?id={id}")))
}

#[test]
fn each_subscription_has_its_own_answer() {
    let (mut broker, api) = start();
    api.durable("orders", "away", "");
    api.durable("orders", "picky", "n > 5");
    let purged = api.durable("orders", "purged", "");
    let [mut done, mut failing, _holding] = ["done", "failing", "holding"]
        .map(|name| Client::durable(broker.address, "/topic/orders", name));
    let id = api.send("orders", [1]).remove(0);
    settle(&mut done, 1, "ACK");
    settle(&mut failing, 1, "NACK");
    api.act(&format!("POST durable/purge?{purged}"));
    api.act(&format!("POST durable/pause?{purged}"));
    api.durable("orders", "late", "");
    let mut expected = json!([
        {
            "away": "pending", "picky": "filtered_out", "purged": "settled purged", "done": "settled consumed",
            "failing": "settled dead_lettered", "holding": "in_flight", "late": "not_subscribed",
        },
        { "ActiveMQ.DLQ": "pending" },
    ]);
    assert_eq!(trace(&api, &id), expected);
    broker.restart();
    expected[0]["holding"] = json!("pending");
    assert_eq!(trace(&api, id.trim_start_matches("ID:")), expected);
    api.shows(
        "trace?id=ID:absent",
        json!({ "state": "not_stored", "copies": [] }),
    );
}

#[test]
fn a_message_that_is_gone_is_traced_while_its_record_lasts() {
    let (broker, api) = start();
    let mut client = Client::durable(broker.address, "/topic/orders", "done");
    let consumed = api.send("orders", [1]).remove(0);
    settle(&mut client, 1, "ACK");
    let away = api.durable("news", "away", "");
    let expired = api.ok(
        "POST topic/messages?name=news",
        json!({ "time_to_live_ms": 1 }),
    )["id"]
        .take();
    api.comes_to_show(&format!("durable?{away}"), json!({ "expired": 1 }));
    api.comes_to_show("store", json!({ "stored_messages": 0 }));
    assert_eq!(
        trace(&api, &consumed),
        json!([{ "done": "settled consumed" }])
    );
    assert_eq!(
        trace(&api, expired.as_str().unwrap()),
        json!([{ "away": "expired" }])
    );
}
