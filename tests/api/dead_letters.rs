//! Replaying dead letters.

use serde_json::json;

use crate::client::{assert_has, settle, start};
use crate::support::stomp::Client;

const REPLAY: &str = "POST dead-letters/replay";

#[test]
fn a_letter_goes_back_to_the_durable_that_failed_it_and_to_no_other() {
    let (mut broker, api) = start();
    let mut failing = Client::durable(broker.address, "/topic/orders", "failing");
    let other = format!("durable?{}", api.durable("orders", "other", ""));
    let ids = api.send("orders", 1..4);
    settle(&mut failing, 3, "NACK");
    api.shows("overview", json!({ "dead_letters": 3, "dead_lettered": 3 }));

    assert_has(
        &api.ok(REPLAY, json!({ "selector": "n = 2" })),
        json!({ "replayed": 1, "skipped": 0 }),
    );
    let again = failing.expect("MESSAGE");
    assert_eq!(
        (again.header("destination"), again.header("message-id")),
        (Some("/topic/orders"), Some(&*ids[1].replace(':', r"\c")))
    );
    assert_eq!(again.header("RestanteSubscription"), None);
    failing.request("ACK", &[("id", again.header("ack").unwrap())], "");
    drop(failing);
    api.comes_to_show("overview", json!({ "active_durables": 0 }));

    let refs = api.column("queue/messages?name=ActiveMQ.DLQ", "/ref");
    assert_has(
        &api.ok(REPLAY, json!({ "refs": [refs[1], refs[1]] })),
        json!({ "replayed": 1, "skipped": 1 }),
    );
    assert_has(&api.act(REPLAY), json!({ "replayed": 1 }));
    broker.restart();
    api.shows(&other, json!({ "pending": 3 }));
    api.shows(
        "overview",
        json!({ "dead_letters": 0, "topics": 1, "queues": 1 }),
    );
    let bodies = api.column(
        "durable/messages?client_id=failing&name=failing",
        "/body/content",
    );
    assert_eq!(bodies, json!(["3", "1"]));
    let mut failing = Client::durable(broker.address, "/topic/orders", "failing");
    assert_eq!(settle(&mut failing, 2, "NACK"), ["3", "1"]);
    assert_has(&api.act(REPLAY), json!({ "replayed": 2 }));
    assert_eq!(settle(&mut failing, 2, "ACK"), ["3", "1"]);
}

#[test]
fn a_queue_gets_its_letter_back_and_one_without_a_home_stays() {
    let (broker, api) = start();
    assert_has(&api.act(REPLAY), json!({ "replayed": 0, "skipped": 0 }));
    let mut client = Client::connect(broker.address, &[]);
    for destination in ["/topic/news", "/queue/work"] {
        client.subscribe(destination, &[("ack", "client-individual")]);
        Client::connect(broker.address, &[]).publish(destination, destination);
        settle(&mut client, 1, "NACK");
    }
    let reason = "no durable subscription or queue failed the letter";
    assert_has(
        &api.act(REPLAY),
        json!({ "replayed": 1, "skipped": 1, "reason": reason }),
    );
    assert_eq!(settle(&mut client, 1, "ACK"), ["/queue/work"]);
    assert_eq!(
        api.column("queue/messages?name=ActiveMQ.DLQ", "/original_destination"),
        json!(["topic://news"])
    );
}
