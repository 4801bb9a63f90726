//! Durable subscriptions.

use serde_json::{Value, json};

use crate::client::{assert_has, encoded, settle, start, start_with};
use crate::support::stomp::Client;

#[test]
fn the_counts_follow_a_subscriber_that_comes_and_goes() {
    let (mut broker, api) = start();
    let durable = "durable?client_id=billing&name=billing";
    let mut client = Client::durable(broker.address, "/topic/orders", "billing");
    api.send("orders", [1]);
    api.shows(durable, json!({ "active": true, "offline_since": null, "pending": 1, "in_flight": 1, "dispatched": 1 }));
    api.refuses(
        &format!("DELETE {durable}"),
        Value::Null,
        409,
        "still has a consumer",
    );
    settle(&mut client, 1, "ACK");
    drop(client);
    api.comes_to_show(
        durable,
        json!({ "active": false, "pending": 0, "dequeued": 1 }),
    );
    api.send("orders", [2]);
    let mut before = api.get(durable);
    assert!(before["offline_since"].is_u64() && before["oldest_age_ms"].is_u64());
    broker.restart();
    before.as_object_mut().unwrap().remove("oldest_age_ms");
    api.shows(durable, before);
    api.shows(
        "topic?name=orders",
        json!({ "enqueued": 2, "dequeued": 1, "pending": 1 }),
    );
    assert_eq!(api.column("durables?active=false", "/pending"), json!([1]));
    api.act(&format!("DELETE {durable}"));
    broker.restart();
    assert_eq!(
        api.get("durables"),
        json!({ "items": [], "next": null, "total": 0 })
    );
}

#[test]
fn the_client_id_policy_tells_two_durables_apart() {
    let (_broker, api) = start();
    let new = |topic, unrestricted| json!({ "client_id": "app", "name": "a", "topic": topic, "unrestricted": unrestricted, "no_local": true });
    api.ok("POST durables", new("second", true));
    api.shows(
        "durable?client_id=app&name=a",
        json!({ "topic": "second", "no_local": true }),
    );
    api.ok("POST durables", new("first", false));
    api.refuses("POST durables", new("third", false), 409, "exists already");
    api.refuses(
        "DELETE durable?client_id=app&name=a",
        Value::Null,
        409,
        "ambiguous",
    );
    api.shows(
        "durable?client_id=app&name=a&unrestricted=false",
        json!({ "topic": "first" }),
    );
    api.shows(
        "durable?client_id=app&name=a&unrestricted=true",
        json!({ "topic": "second" }),
    );
}

#[test]
fn a_selector_counts_exactly_straight_after_a_large_publish() {
    let (mut broker, api) = start();
    let durable = format!("durable?{}", api.durable("orders.>", "billing", "n = 1"));
    api.send("orders.eu", [1]);
    api.ok(
        "POST topic/messages?name=orders.us",
        json!({ "count": 20_000 }),
    );
    api.shows(&durable, json!({ "pending": 1, "enqueued": 1 }));
    broker.restart();
    api.shows(&durable, json!({ "pending": 1, "enqueued": 1 }));
    assert_eq!(
        api.column("durables?topic=orders.eu", "/name"),
        json!(["billing"])
    );
}

#[test]
fn every_kind_of_reader_can_select_by_destination() {
    let (broker, api) = start();
    let selector = "JMSDestination IN ('topic://orders.eu', 'queue://orders.eu')";
    let durable = api.durable("orders.>", "billing", selector);
    let all = api.durable("orders.>", "all", "");
    let readers = ["/topic/orders.>", "/queue/orders.>"].map(|destination| {
        let mut client = Client::connect(broker.address, &[]);
        client.subscribe(destination, &[("selector", selector)]);
        client
    });
    for (kind, mut reader) in ["topic", "queue"].into_iter().zip(readers) {
        for region in ["us", "eu"] {
            let send = format!("POST {kind}/messages?name=orders.{region}");
            api.ok(&send, json!({ "body": region }));
        }
        assert_eq!(reader.expect("MESSAGE").body, "eu");
    }
    api.shows(&format!("durable?{durable}"), json!({ "pending": 1 }));
    let browse = format!("durable/messages?{all}&selector={}", encoded(selector));
    assert_eq!(api.column(&browse, "/body/content"), json!(["eu"]));
}

#[test]
fn a_paused_durable_gets_nothing_until_it_is_resumed() {
    let (mut broker, api) = start();
    let query = api.durable("orders", "billing", "");
    assert_has(
        &api.act(&format!("POST durable/pause?{query}")),
        json!({ "paused": true }),
    );
    broker.restart();
    let mut client = Client::durable(broker.address, "/topic/orders", "billing");
    api.send("orders", 1..3);
    api.shows(
        &format!("durable?{query}"),
        json!({ "paused": true, "active": true, "pending": 2, "in_flight": 0 }),
    );
    api.act(&format!("POST durable/resume?{query}"));
    assert_eq!(settle(&mut client, 2, "ACK"), ["1", "2"]);
}

#[test]
fn a_rewound_durable_gets_the_retained_messages_again() {
    let (broker, api) = start_with("[topic.orders]\nretain_for = \"1hour\"");
    let mut client = Client::durable(broker.address, "/topic/orders", "billing");
    let rewind = "POST durable/rewind?client_id=billing&name=billing";
    api.send("orders", 1..3);
    settle(&mut client, 2, "ACK");
    assert_eq!(
        api.column("topic/messages?name=orders", "/state"),
        json!(["retained", "retained"])
    );
    assert_has(
        &api.ok(rewind, json!({ "to": u64::MAX })),
        json!({ "pending": 0 }),
    );
    assert_has(
        &api.ok(rewind, json!({ "to": 0 })),
        json!({ "pending": 2, "rewinding": false }),
    );
    assert_eq!(settle(&mut client, 2, "ACK"), ["1", "2"]);
    let late = api.ok(
        "POST durables",
        json!({ "name": "late", "topic": "orders", "retroactive": true }),
    );
    assert_has(&late, json!({ "pending": 2 }));
    let forgetful = api.durable("news", "reader", "");
    api.refuses(
        &format!("POST durable/rewind?{forgetful}"),
        json!({ "to": 0 }),
        409,
        "retains nothing",
    );
}
