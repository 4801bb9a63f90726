//! No mistake of a client or an operator destroys a backlog.

use restante::auth::hash_password_with_iterations;
use restante::cli::stream::Security;
use serde_json::{Value, json};

use crate::client::{assert_has, settle, start, start_with};
use crate::support::broker::Broker;
use crate::support::stomp::Client;

fn attach(broker: &Broker, topic: &str, selector: &str) -> Client {
    let mut client = Client::connect(broker.address, &[("client-id", "billing")]);
    let headers = [
        ("id", "1"),
        ("destination", topic),
        ("activemq.subscriptionName", "billing"),
        ("ack", "client-individual"),
        ("selector", selector),
        ("receipt", "1"),
    ];
    client.send("SUBSCRIBE", &headers, "").unwrap();
    client.expect("RECEIPT");
    client
}

#[test]
fn an_operators_durable_keeps_what_either_reading_of_its_selector_takes() {
    let (broker, api) = start();
    let durable = api.durable("orders", "billing", "amount > 100");
    let mut publisher = Client::connect(broker.address, &[]);
    for amount in ["500", "5", "700"] {
        publisher.request(
            "SEND",
            &[("destination", "/topic/orders"), ("amount", amount)],
            amount,
        );
    }
    api.shows(&format!("durable?{durable}"), json!({ "pending": 2 }));
    assert_eq!(
        settle(
            &mut attach(&broker, "/topic/orders", "amount > 100"),
            2,
            "ACK"
        ),
        ["500", "700"]
    );
}

#[test]
fn a_reset_sets_the_backlog_aside_for_an_operator_to_browse_and_restore() {
    let (mut broker, api) = start();
    let durable = format!("durable?{}", api.durable("orders", "billing", "n < 3"));
    api.send("orders", 0..5);
    attach(&broker, "/topic/orders", "n > 3").request("DISCONNECT", &[], "");
    broker.wait_for_log("set aside its backlog");
    api.send("orders", [1, 9]);
    broker.restart();
    api.shows(&durable, json!({ "pending": 1, "selector": "n > 3" }));
    let backlog = api.get("set-asides")["items"][0].take();
    assert_has(
        &backlog,
        json!({ "cause": "reset", "name": "billing", "selector": "n < 3", "pending": 3 }),
    );
    assert_eq!(
        backlog["kept_until"].as_u64().unwrap() - backlog["since"].as_u64().unwrap(),
        7 * 86_400_000
    );
    assert_eq!(
        api.column(
            &format!("set-aside/messages?id={}", backlog["id"]),
            "/body/content"
        ),
        json!(["0", "1", "2"])
    );

    assert_has(
        &api.act(&format!("POST set-aside/restore?id={}", backlog["id"])),
        json!({ "messages": 3, "skipped": 0 }),
    );
    broker.restart();
    api.shows("set-asides", json!({ "total": 0 }));
    assert_eq!(
        settle(&mut attach(&broker, "/topic/orders", "n > 3"), 4, "ACK"),
        ["9", "0", "1", "2"]
    );
}

#[test]
fn what_expires_in_a_set_aside_backlog_follows_its_topic_s_rule() {
    let (broker, api) = start();
    let rule = json!({ "name": "orders", "properties": { "on_expiry": "dead_letter" } });
    api.ok("POST topics", rule);
    let durable = format!("durable?{}", api.durable("orders", "billing", "n < 3"));
    for n in [1, 5] {
        let message = json!({ "properties": { "n": n }, "time_to_live_ms": 1500 });
        api.ok("POST topic/messages?name=orders", message);
    }
    attach(&broker, "/topic/orders", "n > 3").request("DISCONNECT", &[], "");
    api.comes_to_show("overview", json!({ "dead_letters": 1 }));
    api.act("POST dead-letters/replay");
    api.shows(&durable, json!({ "pending": 1 }));
}

#[test]
fn a_set_aside_backlog_is_given_up_in_time_with_a_count_and_a_log_line() {
    let (broker, api) = start_with("[store]\nkeep_set_aside = '200ms'");
    api.durable("orders", "billing", "");
    api.send("orders", 0..2);
    attach(&broker, "/topic/other", "");
    broker.wait_for_log("gave up the 2 messages");
    assert!(
        api.raw("GET", "/metrics", "")
            .body
            .contains("\nrestante_set_aside_given_up_total 2\n")
    );
}

#[test]
fn a_start_without_the_config_keeps_what_is_retained_and_what_waits_for_a_link() {
    let config = "name = 'a'\n[[peer]]\nname = 'b'\naddress = '127.0.0.1:1'\n[topic.news]\nretain_for = '1day'\ndistributed = 'replicated'";
    let (mut broker, api) = start_with(config);
    api.send("news", 0..3);
    broker.reconfigure("");
    api.send("news", [3]);
    assert_eq!(
        api.column("set-asides", "/cause"),
        json!(["orphaned_link", "orphaned_retention"])
    );
    assert_eq!(api.column("set-asides", "/pending"), json!([3, 3]));
    broker.reconfigure(config);
    api.shows("set-asides", json!({ "total": 0 }));
    assert!(api.get("topic?name=news")["retained"].as_u64() >= Some(3));
    assert!(api.get("links")["items"][0]["pending"].as_u64() >= Some(3));
}

#[test]
fn every_route_refuses_a_field_that_it_does_not_know() {
    let (_broker, api) = start();
    let durable = api.durable("orders", "billing", "");
    api.send("orders", 0..2);
    api.refuses(
        &format!("POST durable/purge?{durable}"),
        json!({ "selector": "n = 0" }),
        400,
        "selector",
    );
    api.ok("POST queue/messages?name=orders", json!({}));
    for route in restante::admin::ROUTES
        .iter()
        .filter(|route| route.method != "GET")
    {
        let query = match route.path.split('/').nth(3).unwrap() {
            "durable" => &durable,
            "topic" | "queue" => "name=orders",
            _ => "",
        };
        let reply = api.raw(
            route.method,
            &format!("{}?{query}", route.path),
            r#"{"surprise":1}"#,
        );
        assert_eq!(reply.code, 400, "{}", route.path);
    }
    api.shows("overview", json!({ "pending": 3 }));
}

#[test]
fn a_purge_or_a_deletion_is_refused_if_more_would_go_than_was_agreed() {
    let (_broker, api) = start();
    let durable = api.durable("orders", "billing", "");
    api.send("orders", 0..3);
    for request in [
        "POST topic/purge?name=orders".into(),
        "DELETE topic?name=orders".into(),
        format!("DELETE durable?{durable}"),
    ] {
        assert_has(
            &api.act(&format!("{request}&dry_run=true")),
            json!({ "purged": 3 }),
        );
        api.refuses(
            &format!("{request}&at_most=2"),
            Value::Null,
            409,
            "3 messages would go",
        );
    }
    api.shows("overview", json!({ "pending": 3 }));
}

#[test]
fn a_user_without_the_right_to_a_durables_topic_can_neither_end_it_nor_hold_its_client_id() {
    let hash = hash_password_with_iterations("secret", 1);
    for (policy, refused) in [
        ("restricted", "CONNECT"),
        ("unrestricted", "SUBSCRIBE"),
        ("unrestricted", "UNSUBSCRIBE"),
    ] {
        let clients = format!("[client.billing]\nclient_id_policy = '{policy}'\n");
        let (mut broker, api) = start_with(&clients);
        let durable = api.durable("secret", "billing", "");
        api.send("secret", [1]);
        broker.reconfigure(&format!(
            "{clients}[[user]]\nname = 'guest'\npassword_hash = '{hash}'\nsubscribe = 'public'"
        ));
        let mut guest = Client::open(broker.address, &Security::Plain);
        let mut answer = guest
            .log_in(&[
                ("login", "guest"),
                ("passcode", "secret"),
                ("client-id", "billing"),
            ])
            .unwrap();
        if refused != "CONNECT" {
            guest
                .send(
                    refused,
                    &[
                        ("id", "1"),
                        ("destination", "/topic/public"),
                        ("activemq.subscriptionName", "billing"),
                        ("receipt", "1"),
                    ],
                    "",
                )
                .unwrap();
            answer = guest.receive().unwrap();
        }
        assert!(
            answer
                .header("message")
                .is_some_and(|text| text.contains("may not")),
            "{answer:?}"
        );
        broker.reconfigure(&clients);
        api.shows(&format!("durable?{durable}"), json!({ "pending": 1 }));
    }
}
