//! Topics and queues.

use serde_json::{Value, json};

use crate::client::{assert_has, encoded, settle, start, start_with};
use crate::support::stomp::Client;

#[test]
fn properties_are_kept_across_a_crash_and_take_effect() {
    let (mut broker, api) = start_with("[queue.\">\"]\npriorities = true");
    let new = json!({ "name": "work", "properties": { "maxmsgs": 2, "expiration": "1hour" } });
    assert_eq!(api.call("POST queues", new.clone()).0, 201);
    api.refuses("POST queues", new, 409, "exists already");
    api.ok(
        "PATCH queue?name=work",
        json!({ "properties": { "time_to_live": null } }),
    );
    broker.restart();
    let properties = json!({ "max_messages": "2", "priorities": "true" });
    api.shows(
        "queue?name=work",
        json!({ "properties": properties, "own_properties": { "max_messages": "2" } }),
    );
    api.refuses(
        "POST queue/messages?name=work",
        json!({ "count": 3 }),
        503,
        "after 2 messages were sent",
    );
    let changed = api.ok(
        "PATCH queue?name=work",
        json!({ "properties": { "max_bytes": "1MB" }, "replace": true }),
    );
    assert_has(
        &changed,
        json!({ "own_properties": { "max_bytes": "1MiB" }, "pending": 2 }),
    );
}

#[test]
fn a_name_of_any_content_can_be_addressed() {
    let (_broker, api) = start();
    for name in [
        ".",
        "..",
        "a/b",
        "a:b",
        "a b+c&d=e#f%2F",
        "📬",
        "<script>\"\\\n'",
    ] {
        for kind in ["topic", "queue"] {
            let target = format!("{kind}?name={}", encoded(name));
            api.ok(&format!("POST {kind}s"), json!({ "name": name }));
            api.shows(&target, json!({ "kind": kind, "name": name }));
        }
        let durable = format!("durable?{}", api.durable(name, name, ""));
        api.send(name, [1]);
        api.shows(
            &durable,
            json!({ "name": name, "topic": name, "pending": 1 }),
        );
        api.act(&format!("DELETE topic?name={}", encoded(name)));
        api.refuses(
            &format!("GET {durable}"),
            Value::Null,
            404,
            "no durable subscription",
        );
    }
}

#[test]
fn a_topic_counts_a_message_once_while_anyone_is_owed_it() {
    for retention in ["", "[topic.orders]\nretain_for = \"1hour\""] {
        let (mut broker, api) = start_with(retention);
        let low = api.durable("orders", "low", "n < 4");
        let high = api.durable("orders", "high", "n BETWEEN 3 AND 5");
        api.send("orders", 0..8);
        let sizes = api.column("topic/messages?name=orders&selector=n<6", "/size");
        let bytes: u64 = sizes
            .as_array()
            .unwrap()
            .iter()
            .filter_map(Value::as_u64)
            .sum();
        let retained = if retention.is_empty() { 0 } else { 8 };
        for _ in 0..2 {
            let counts = json!({ "pending": 6, "pending_bytes": bytes, "enqueued": 8, "durables": 2, "retained": retained });
            api.shows("topic?name=orders", counts);
            api.shows(
                "overview",
                json!({ "pending": 7, "enqueued": 8, "topics": 1, "durables": 2 }),
            );
            broker.restart();
        }
        assert_has(
            &api.act(&format!("POST durable/purge?{low}")),
            json!({ "purged": 4 }),
        );
        api.shows(
            "topic?name=orders",
            json!({ "pending": 3, "purged": 4, "retained": retained }),
        );
        assert_has(
            &api.act("POST topic/purge?name=orders"),
            json!({ "purged": 3 }),
        );
        broker.restart();
        api.shows(
            "topic?name=orders",
            json!({ "pending": 0, "pending_bytes": 0, "oldest_age_ms": null, "retained": 0 }),
        );
        api.shows(
            &format!("durable?{high}"),
            json!({ "enqueued": 3, "purged": 3 }),
        );
    }
}

#[test]
fn a_purge_leaves_what_is_in_flight_and_the_next_message_tells_of_it() {
    let (broker, api) = start();
    api.ok(
        "POST queue/messages?name=work",
        json!({ "body": "old", "count": 5000 }),
    );
    let mut client = Client::connect(broker.address, &[]);
    let headers = [
        ("id", "1"),
        ("destination", "/queue/work"),
        ("ack", "client-individual"),
        ("activemq.prefetchSize", "2"),
    ];
    client.send("SUBSCRIBE", &headers, "").unwrap();
    api.comes_to_show("queue?name=work", json!({ "in_flight": 2, "consumers": 1 }));
    assert_has(
        &api.act("POST queue/purge?name=work"),
        json!({ "purged": 4998 }),
    );
    api.refuses(
        "DELETE queue?name=work",
        Value::Null,
        409,
        "still has a consumer",
    );
    assert_eq!(settle(&mut client, 2, "ACK"), ["old", "old"]);
    api.shows("queue?name=work", json!({ "pending": 0, "pending_bytes": 0, "dequeued": 2, "purged": 4998, "enqueued": 5000 }));
    api.ok("POST queue/messages?name=work", json!({ "body": "new" }));
    assert_eq!(
        client.expect("MESSAGE").header("RestanteMissed"),
        Some("4998")
    );
    drop(client);
    api.comes_to_show("queue?name=work", json!({ "consumers": 0 }));
    api.act("DELETE queue?name=work");
    api.refuses("GET queue?name=work", Value::Null, 404, "does not exist");
}

#[test]
fn expiry_and_limits_are_counted() {
    let (mut broker, api) =
        start_with("[topic.orders]\nmax_messages = 3\noverflow = \"discard_oldest\"");
    let durable = format!("durable?{}", api.durable("orders", "billing", ""));
    api.ok(
        "POST topic/messages?name=orders",
        json!({ "time_to_live_ms": 1, "count": 2 }),
    );
    api.comes_to_show(&durable, json!({ "expired": 2 }));
    api.send("orders", 0..5);
    api.comes_to_show(&durable, json!({ "dropped": 2 }));
    api.ok("POST queues", json!({ "name": "flushes" }));
    broker.restart();
    for target in [&durable, "topic?name=orders"] {
        api.shows(
            target,
            json!({ "pending": 3, "expired": 2, "dropped": 2, "enqueued": 7 }),
        );
    }
}
