//! Paging, searching and sorting; consumers, connections and the store's holders.

use serde_json::{Value, json};

use crate::client::{assert_has, settle, start, start_with};
use crate::support::stomp::Client;

#[test]
fn search_and_sort_reach_across_pages() {
    let (_broker, api) = start();
    for (name, count) in [
        ("b.two", 3),
        ("A.one", 1),
        ("c.ONE", 4),
        ("d", 3),
        ("b.three", 2),
    ] {
        api.ok(
            &format!("POST queue/messages?name={name}"),
            json!({ "count": count }),
        );
    }
    let names = |query: &str| api.column(&format!("queues?limit=2&{query}"), "/name");
    assert_eq!(
        names(""),
        json!(["A.one", "b.three", "b.two", "c.ONE", "d"])
    );
    assert_eq!(
        names("order=desc"),
        json!(["d", "c.ONE", "b.two", "b.three", "A.one"])
    );
    assert_eq!(
        names("sort=pending"),
        json!(["A.one", "b.three", "b.two", "d", "c.ONE"])
    );
    assert_eq!(names("sort=oldest_age_ms").as_array().unwrap().len(), 5);
    assert_eq!(names("search=One"), json!(["A.one", "c.ONE"]));
    assert_eq!(names("pattern=b.*"), json!(["b.three", "b.two"]));
    api.shows(
        "queues?limit=2&search=one",
        json!({ "total": 2, "next": null }),
    );
    assert_eq!(
        api.column("queues?limit=1", "/pending"),
        json!([1, 2, 3, 4, 3])
    );
}

#[test]
fn consumers_are_listed_and_a_connection_can_be_closed() {
    let (broker, api) = start();
    let mut non_durable = Client::connect(broker.address, &[("client-id", "non_durable")]);
    non_durable.subscribe(
        "/topic/orders",
        &[("ack", "client-individual"), ("activemq.prefetchSize", "1")],
    );
    non_durable.subscribe("/temp-queue/replies", &[]);
    let mut durable = Client::durable(broker.address, "/topic/orders", "billing");
    api.send("orders", 0..3);
    settle(&mut durable, 3, "ACK");
    let subscribers = api.get("subscribers?topic=orders");
    assert_has(&subscribers, json!({ "total": 1 }));
    assert_has(
        &subscribers["items"][0],
        json!({ "client_id": "non_durable", "pending": 3, "in_flight": 1, "dequeued": 0 }),
    );
    assert_eq!(
        api.column("consumers?topic=orders", "/dequeued"),
        json!([0, 3])
    );
    api.shows(
        "overview",
        json!({ "connections": 2, "consumers": 3, "subscribers": 1, "queues": 0 }),
    );

    let (connection, overview) = (
        api.get("connections?search=bill")["items"][0].take(),
        api.get("overview"),
    );
    assert_has(
        &connection,
        json!({ "id": "2", "protocol": "stomp", "client_id": "billing", "consumers": 1 }),
    );
    assert!(
        (overview["started_at"].as_u64()..=overview["now"].as_u64())
            .contains(&connection["connected_since"].as_u64())
    );
    assert_eq!(api.get("connection?id=2"), connection);
    assert_eq!(
        api.column("consumers?connection=2", "/durable"),
        json!(["billing"])
    );
    api.act("DELETE connection?id=2");
    assert_eq!(
        durable.expect("ERROR").header("message"),
        Some("an operator has closed the connection")
    );
    durable.expect_end();
    for request in ["GET connection?id=2", "DELETE connection?id=2"] {
        api.refuses(request, Value::Null, 404, "no connection");
    }
    assert_eq!(api.column("durables", "/active"), json!([false]));
}

#[test]
fn the_store_shows_its_holders_largest_first() {
    let (_broker, api) = start_with("[topic.orders]\nretain_for = \"1hour\"");
    api.durable("orders", "few", "n < 5");
    api.durable("orders", "none", "n < 0");
    api.send("orders", 0..8);
    api.ok("POST queue/messages?name=work", json!({ "count": 3 }));
    api.ok(
        "POST queue/messages?name=work",
        json!({ "properties": { "AMQ_SCHEDULED_DELAY": 3_600_000 } }),
    );
    assert_eq!(
        api.column("store?limit=3", "/kind"),
        json!(["retention", "durable", "queue", "schedule"])
    );
    assert_eq!(
        api.column("store", "/name"),
        json!(["orders", "few", "work", null])
    );
    assert_eq!(
        api.column("store", "/destination"),
        json!(["topic://orders", "topic://orders", "queue://work", null])
    );
    assert_eq!(api.column("store", "/messages"), json!([8, 5, 3, 1]));
    api.shows("store", json!({ "stored_messages": 12, "segments": 1 }));
}
