//! Sending and browsing.

use serde_json::{Value, json};

use crate::client::{assert_has, start, start_with, text};
use crate::support::stomp::Client;

#[test]
fn a_message_reads_back_as_it_was_sent() {
    let (mut broker, api) = start();
    let headers = json!({
        "priority": 7, "correlation_id": "c", "type": "t", "reply_to": "topic://replies", "group_id": "g",
        "properties": { "text": "é", "whole": 5_000_000_000_u64, "real": 0.5, "flag": true },
    });
    let id = api.ok("POST queue/messages?name=work", headers.clone())["id"].take();
    for new in [
        json!({ "body": "" }),
        json!({ "body": "AP8=", "encoding": "base64" }),
        json!({ "body": { "a": 1 } }),
    ] {
        api.ok("POST queue/messages?name=work", new);
    }
    broker.restart();
    let first = &api.get("queue/messages?name=work")["items"][0];
    assert_has(first, headers);
    assert_has(
        first,
        json!({ "id": id, "destination": "queue://work", "state": "pending", "persistent": true }),
    );
    let bodies = |field| api.column("queue/messages?name=work", &format!("/body/{field}"));
    assert_eq!(bodies("kind"), json!(["empty", "text", "bytes", "map"]));
    assert_eq!(bodies("content"), json!([null, "", "AP8=", "{\"a\":1}"]));
    api.shows("queue?name=work", json!({ "pending": 4, "in_flight": 0 }));
}

#[test]
fn a_large_message_is_cut_short_in_a_listing_and_whole_alone() {
    let (_broker, api) = start();
    let (query, body) = (api.durable("orders", "billing", ""), "€".repeat(100_000));
    let other = api.durable("news", "reader", "");
    api.ok(
        "POST topic/messages?name=orders",
        json!({ "body": body, "properties": { "big": body, "small": 1 } }),
    );
    let listed = &api.get(&format!("durable/messages?{query}"))["items"][0];
    assert_has(
        listed,
        json!({ "properties": { "small": 1 }, "properties_truncated": true }),
    );
    assert_has(
        &listed["body"],
        json!({ "content": "€".repeat(341), "size": 300_000, "truncated": true }),
    );
    let reference = text(&listed["ref"]);
    for source in [
        format!("durable/message?{query}"),
        "topic/message?name=orders".into(),
    ] {
        let whole = api.get(&format!("{source}&ref={reference}"));
        assert_has(
            &whole["body"],
            json!({ "content": body, "truncated": false }),
        );
        assert_eq!(whole["properties"]["big"], body);
    }
    api.ok("POST queues", json!({ "name": "work" }));
    for source in [
        format!("durable/message?{other}"),
        "topic/message?name=news".into(),
        "queue/message?name=work".into(),
    ] {
        api.refuses(
            &format!("GET {source}&ref={reference}"),
            Value::Null,
            404,
            "not in this backlog",
        );
    }
}

#[test]
fn a_large_map_is_turned_into_json_only_when_it_is_fetched_alone() {
    let (_broker, api) = start();
    let map = json!({ "key": "x".repeat(300_000) });
    api.ok("POST queue/messages?name=work", json!({ "body": map }));
    let listed = &api.get("queue/messages?name=work")["items"][0];
    assert_has(
        &listed["body"],
        json!({ "content": null, "truncated": true }),
    );
    let whole = api.get(&format!(
        "queue/message?name=work&ref={}",
        text(&listed["ref"])
    ));
    assert_eq!(whole["body"]["content"], map.to_string());
}

#[test]
fn a_backlog_is_browsed_in_delivery_order_across_topics_and_pages() {
    let (broker, api) = start_with("[topic.\"orders.>\"]\npriorities = true");
    let query = api.durable("orders.>", "billing", "");
    for (n, priority) in [4, 9, 4, 0, 9, 4, 4].into_iter().enumerate() {
        let message =
            json!({ "body": n.to_string(), "priority": priority, "properties": { "n": n } });
        api.ok(
            &format!("POST topic/messages?name=orders.{}", n % 2),
            message,
        );
    }
    let browse =
        |more: &str, field| api.column(&format!("durable/messages?{query}&limit=2{more}"), field);
    let order = browse("", "/body/content");
    assert_eq!(order, json!(["1", "4", "0", "2", "5", "6", "3"]));
    assert_eq!(
        browse("&selector=n+>+3", "/body/content"),
        json!(["4", "5", "6"])
    );
    let mut client = Client::durable(broker.address, "/topic/orders.>", "billing");
    assert_eq!(
        (0..7)
            .map(|_| client.expect("MESSAGE").body)
            .collect::<Value>(),
        order
    );
    assert_eq!(browse("&selector=n=0", "/state"), json!(["in_flight"]));
    api.refuses(
        &format!("GET durable/messages?{query}&selector=n+>"),
        Value::Null,
        400,
        "invalid selector",
    );
}

#[test]
fn a_page_of_large_headers_ends_early_and_goes_on() {
    let (_broker, api) = start();
    api.ok(
        "POST queue/messages?name=work",
        json!({ "correlation_id": "c".repeat(16_000), "count": 100 }),
    );
    assert!(
        api.get("queue/messages?name=work")["items"]
            .as_array()
            .unwrap()
            .len()
            < 70
    );
    assert_eq!(
        api.column("queue/messages?name=work", "/ref")
            .as_array()
            .unwrap()
            .len(),
        100
    );
}
