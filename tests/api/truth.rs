//! Counts, health and traces, where they are easy to get wrong.

use std::fs;
use std::os::unix::fs::FileExt;

use restante::auth::hash_password_with_iterations;
use serde_json::{Value, json};

use crate::client::{Api, assert_has, encoded, settle, start, start_with, text};
use crate::support::stomp::Client;
use crate::support::{assert_contains, wait_for};

fn delayed() -> Value {
    json!({ "body": "later", "properties": { "AMQ_SCHEDULED_DELAY": 3_600_000 } })
}

fn copies(api: &Api, id: &str) -> Value {
    api.get(&format!("trace?id={}", encoded(id)))["copies"].take()
}

#[test]
fn delayed_messages_are_counted_browsed_limited_purged_and_deleted_with_their_queue() {
    let (mut broker, api) = start_with("[queue.q]\nmax_messages = 2");
    let id = text(&api.ok("POST queue/messages?name=q", delayed())["id"]);
    api.ok("POST queue/messages?name=q", delayed());
    api.refuses("POST queue/messages?name=q", delayed(), 503, "limit");
    broker.restart();
    api.shows("queue?name=q", json!({ "pending": 0, "delayed": 2 }));
    assert_eq!(
        api.column("queue/messages?name=q", "/state"),
        json!(["delayed", "delayed"])
    );
    assert!(copies(&api, &id)[0]["deliver_at"].is_u64());
    assert_has(&api.act("POST queue/purge?name=q"), json!({ "purged": 2 }));
    api.ok("POST queue/messages?name=q", delayed());
    assert_has(&api.act("DELETE queue?name=q"), json!({ "purged": 1 }));
    api.comes_to_show(
        "overview",
        json!({ "stored_messages": 0, "queues": 0, "enqueued": 3, "purged": 3 }),
    );
}

#[test]
fn a_replayed_letter_is_a_message_of_its_topic_like_any_other() {
    let (broker, api) = start_with("[topic.orders]\nmax_deliveries = 2");
    let durable = format!("durable?{}", api.durable("orders", "billing", ""));
    let id = api.send("orders", [1]).remove(0);
    for _round in 0..2 {
        for _delivery in 0..2 {
            Client::durable(broker.address, "/topic/orders", "billing").expect("MESSAGE");
        }
        let mut last = Client::durable(broker.address, "/topic/orders", "billing");
        api.comes_to_show("overview", json!({ "dead_letters": 1 }));
        last.request("DISCONNECT", &[], "");
        assert_has(
            &api.act("POST dead-letters/replay"),
            json!({ "replayed": 1 }),
        );
        api.shows("topic?name=orders", json!({ "pending": 1 }));
    }
    let trace = copies(&api, &id);
    assert_has(
        &trace[0]["subscriptions"][0],
        json!({ "cause": "dead_lettered", "redeliveries": 2 }),
    );
    assert_has(&trace[1]["subscriptions"][0], json!({ "cause": "moved" }));
    assert_has(
        &api.act("POST topic/purge?name=orders"),
        json!({ "purged": 1 }),
    );
    api.shows(
        &durable,
        json!({ "enqueued": 3, "dead_lettered": 2, "purged": 1, "pending": 0 }),
    );
}

#[test]
fn a_trace_tells_of_a_later_durable_a_deleted_queue_and_a_non_durable_subscriber() {
    let (mut broker, api) = start();
    api.durable("orders", "early", "");
    let id = api.send("orders", [1]).remove(0);
    api.durable("orders", "late", "n = 2");
    broker.restart();
    assert_has(
        &copies(&api, &id)[0]["subscriptions"][1],
        json!({ "state": "not_subscribed" }),
    );

    let id = text(&api.ok("POST queue/messages?name=q", json!({}))["id"]);
    api.act("DELETE queue?name=q");
    assert_has(
        &copies(&api, &id)[0],
        json!({ "state": "deleted", "destination": "queue://q" }),
    );

    let mut subscriber = Client::connect(broker.address, &[]);
    subscriber.subscribe("/topic/live", &[("ack", "client")]);
    let id = api.send("live", [1]).remove(0);
    subscriber.expect("MESSAGE");
    assert_has(
        &copies(&api, &id)[0]["subscriptions"][0],
        json!({ "kind": "subscriber", "state": "in_flight" }),
    );
    api.shows("overview", json!({ "pending": 2 }));
}

#[test]
fn a_non_durable_subscriber_s_row_counts_what_it_has_missed() {
    let (broker, api) = start();
    let mut subscriber = Client::connect(broker.address, &[]);
    let limits = [
        ("ack", "client"),
        ("activemq.prefetchSize", "1"),
        ("activemq.maximumPendingMessageLimit", "2"),
    ];
    subscriber.subscribe("/topic/live", &limits);
    api.send("live", 0..10);
    let row = api.get("subscribers")["items"][0].take();
    let count = |name: &str| row[name].as_u64().unwrap();
    assert!(count("missed") > 0);
    assert_eq!(count("enqueued") + count("missed"), 10);
}

#[test]
fn the_health_check_tells_of_the_stores_limit_and_of_a_link_that_is_down() {
    let (broker, api) = start_with("[store]\nmax_messages = 1");
    api.ok("POST queue/messages?name=q", json!({}));
    api.refuses("POST queue/messages?name=q", json!({}), 503, "limit");
    assert_contains(
        &api.raw("GET", "/healthz", "").body,
        "the store has reached its limit",
    );
    assert_contains(
        &api.raw("GET", "/metrics", "").body,
        "\nrestante_healthy 0\n",
    );
    assert_eq!(
        ["/livez", "/readyz"].map(|path| api.raw("GET", path, "").code),
        [200; 2]
    );
    broker.wait_for_log("refusing messages");
    api.act("POST queue/purge?name=q");
    api.comes_to_show("overview", json!({ "problems": [] }));

    let (_broker, api) = start_with("name = 'a'\n[[peer]]\nname = 'b'\naddress = '127.0.0.1:1'");
    wait_for("the link to fail", || {
        api.raw("GET", "/healthz", "")
            .body
            .contains("is down")
            .then_some(())
    });
}

#[test]
fn damage_is_named_only_to_those_who_may_see_it_and_clears_once_it_is_acknowledged() {
    let (mut broker, api) = start();
    for body in ["the victim", "sound"] {
        api.ok(
            "POST queue/messages?name=secret.payroll",
            json!({ "body": body }),
        );
    }
    broker.kill();
    let mut paths = fs::read_dir(broker.data())
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let segment = paths
        .find(|path| path.extension() == Some("seg".as_ref()))
        .unwrap();
    let at = memchr::memmem::find(&fs::read(&segment).unwrap(), b"the victim").unwrap();
    fs::File::options()
        .write(true)
        .open(&segment)
        .unwrap()
        .write_all_at(b"T", at as u64)
        .unwrap();
    let hash = hash_password_with_iterations("p", 1);
    let users = [("u", ">"), ("v", "orders.>")].map(|(name, pattern)| {
        format!("[[user]]\nname = '{name}'\npassword_hash = '{hash}'\nadmin = '{pattern}'\n")
    });
    broker.reconfigure(&users.concat());
    let [root, team] =
        ["dTpw", "djpw"].map(|login| api.with("Authorization", &format!("Basic {login}")));
    root.get("queue/messages?name=secret.payroll");
    for seen in [
        api.raw("GET", "/healthz", "").body,
        team.get("overview")["problems"].to_string(),
    ] {
        assert!(
            seen.contains("damaged") && !seen.contains("payroll") && !seen.contains(".seg"),
            "{seen}"
        );
    }
    assert_contains(&root.get("overview")["problems"].to_string(), ".seg");
    team.refuses("GET connections", Value::Null, 403, "may not");
    team.shows("overview", json!({ "dead_letters": null }));
    root.act("POST store/acknowledge-damage");
    assert_eq!(api.raw("GET", "/healthz", "").code, 200);
}

#[test]
fn a_connections_number_from_before_a_restart_closes_nobody() {
    let (mut broker, api) = start();
    let _before = Client::connect(broker.address, &[]);
    let since = api.get("connection?id=1")["connected_since"].take();
    broker.restart();
    let _after = Client::connect(broker.address, &[]);
    api.refuses(
        &format!("DELETE connection?id=1&connected_since={since}"),
        Value::Null,
        409,
        "another client",
    );
}

#[test]
fn a_rewind_says_how_far_back_it_reaches_and_what_comes_back() {
    let (broker, api) = start_with("[topic.orders]\nretain_for = '1hour'\nmax_messages = 2");
    let mut client = Client::durable(broker.address, "/topic/orders", "billing");
    for number in 0..3 {
        api.send("orders", [number]);
        settle(&mut client, 1, "ACK");
    }
    let rewind = "POST durable/rewind?client_id=billing&name=billing&dry_run=true";
    assert_has(
        &api.ok(rewind, json!({ "to": 4_000_000_000_000_u64 })),
        json!({ "rewound": 0, "over_limit": false }),
    );
    let preview = api.ok(rewind, json!({ "to": 0 }));
    assert_has(&preview, json!({ "rewound": 3, "over_limit": true }));
    assert!(preview["earliest"].is_u64());
}

#[test]
fn a_stomp_prefix_is_no_part_of_a_name_and_control_characters_are_escaped_in_metrics() {
    let (_broker, api) = start();
    assert_has(
        &api.ok("POST queues", json!({ "name": "/queue/z" })),
        json!({ "name": "z" }),
    );
    assert_has(
        &api.ok(
            "POST durables",
            json!({ "name": "a\0\u{1b}\rb", "topic": "/topic/orders" }),
        ),
        json!({ "topic": "orders" }),
    );
    assert!(
        !api.raw("GET", "/metrics", "")
            .body
            .contains(['\0', '\u{1b}', '\r'])
    );
}
