//! Logins, rights, and the guards against other web sites.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use restante::auth::hash_password_with_iterations;
use serde_json::{Value, json};

use crate::client::{Api, assert_has, settle, start, start_with, text};
use crate::support::assert_contains;
use crate::support::broker::Broker;
use crate::support::stomp::Client;

const PASSWORD: &str = "pa:ss wörd";

fn start_with_users() -> (Broker, Api) {
    // Enough to take several slices.
    let hash = hash_password_with_iterations(PASSWORD, 5000);
    let user = |name: &str, rights: &str| {
        format!("[[user]]\nname = '{name}'\npassword_hash = '{hash}'\n{rights}\n")
    };
    start_with(
        &[
            user("root", "admin = ['>']\npublish = ['>']\nsubscribe = ['>']"),
            user(
                "shop",
                "admin = ['shop.>', 'queue://Consumer.>', 'queue://ActiveMQ.DLQ']",
            ),
            user("app", "publish = ['>']"),
        ]
        .concat(),
    )
}

fn log_in(api: &Api, user: &str, password: &str) -> Api {
    api.with(
        "Authorization",
        &format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))),
    )
}

#[test]
fn with_users_all_but_the_probes_and_the_console_s_files_need_a_login() {
    let (broker, api) = start_with_users();
    assert_eq!(api.raw("GET", "/healthz", "").code, 200);
    let routes = restante::admin::ROUTES
        .iter()
        .map(|route| (route.method, route.path));
    for (method, path) in routes {
        let reply = api.raw(method, path, "");
        assert_eq!(reply.code, 401, "{method} {path}");
        assert_contains(&reply.head, "WWW-Authenticate: Basic");
    }
    log_in(&api, "root", PASSWORD).shows(
        "overview",
        json!({ "user": "root", "administrator": true, "connections": 0 }),
    );
    for (user, password) in [("root", "wrong"), ("nobody", PASSWORD)] {
        log_in(&api, user, password).refuses(
            "GET overview",
            Value::Null,
            401,
            "the user name or the password is wrong",
        );
    }
    for wrong in [log_in(&api, "", ""), api.with("Authorization", "Basic ?")] {
        wrong.refuses("GET overview", Value::Null, 401, "needs a user name");
    }
    api.with("Authorization", "Bearer x").refuses(
        "GET overview",
        Value::Null,
        401,
        "the session has ended",
    );
    log_in(&api, "app", PASSWORD).refuses(
        "GET overview",
        Value::Null,
        403,
        "no admin or monitor right",
    );
    assert_contains(&broker.log(), "refused the login of user \"nobody\"");
}

#[test]
fn failed_logins_cannot_flood_the_log() {
    let hash = hash_password_with_iterations(PASSWORD, 1);
    let (broker, api) = start_with(&format!("[[user]]\nname = 'a'\npassword_hash = '{hash}'"));
    for _ in 0..200 {
        assert_eq!(
            log_in(&api, "a", "wrong").raw("GET", "/metrics", "").code,
            401
        );
    }
    assert_contains(&broker.log(), "leaving out further warnings about logins");
    assert!((50..200).contains(&broker.log().matches("refused the login").count()));
}

#[test]
fn a_user_sees_and_changes_only_what_they_administer() {
    let (broker, api) = start_with_users();
    let (root, shop) = (
        log_in(&api, "root", PASSWORD),
        log_in(&api, "shop", PASSWORD),
    );
    shop.durable("shop.orders", "own", "");
    let hidden = root.durable("vault,shop.orders", "hidden", "");
    let mut client = Client::connect(broker.address, &[("login", "root"), ("passcode", PASSWORD)]);
    client.subscribe("/queue/vault", &[("ack", "client-individual")]);
    root.ok("POST queue/messages?name=vault", json!({}));
    settle(&mut client, 1, "NACK");
    let ids = [root.send("vault", [1]), root.send("shop.orders", [2])].concat();

    assert_eq!(shop.column("topics", "/name"), json!(["shop.orders"]));
    assert_eq!(shop.column("durables", "/name"), json!(["own"]));
    assert_eq!(
        shop.column("store?sort=name", "/name"),
        json!(["own", "ActiveMQ.DLQ"])
    );
    shop.shows("overview", json!({ "administrator": false, "topics": 1, "durables": 1, "consumers": 0, "connections": 0 }));
    shop.shows(
        &format!("trace?id={}", ids[0]),
        json!({ "state": "not_stored" }),
    );
    for answer in [
        shop.raw("GET", "/metrics", "").body,
        shop.get(&format!("trace?id={}", ids[1])).to_string(),
    ] {
        assert!(
            answer.contains("\"own\"") && !answer.contains("hidden") && !answer.contains("vault"),
            "{answer}"
        );
    }
    assert_has(
        &shop.act("POST dead-letters/replay"),
        json!({ "replayed": 0, "skipped": 1 }),
    );

    let connection = text(&root.column("connections", "/id")[0]);
    for (request, body) in [
        ("GET topic?name=vault", Value::Null),
        ("GET topic/messages?name=vault", Value::Null),
        ("PATCH topic?name=vault", json!({ "properties": {} })),
        ("POST topic/purge?name=vault", Value::Null),
        ("DELETE topic?name=vault", Value::Null),
        ("POST topics", json!({ "name": "other" })),
        (
            "POST queues",
            json!({ "name": "Consumer.a.VirtualTopic.vault" }),
        ),
        ("POST durables", json!({ "name": "wide", "topic": ">" })),
        (
            "POST durables",
            json!({ "name": "wide", "topic": "shop.a,vault" }),
        ),
        ("POST topic/messages?name=shop.orders", json!({})),
        (&format!("GET connection?id={connection}"), Value::Null),
        (&format!("DELETE connection?id={connection}"), Value::Null),
        ("POST transaction/commit?xid=1:00:00", Value::Null),
    ] {
        shop.refuses(request, body, 403, "user \"shop\" may not");
    }
    for request in [
        "GET durable/messages",
        "POST durable/purge",
        "POST durable/pause",
        "DELETE durable",
    ] {
        shop.refuses(
            &format!("{request}?{hidden}"),
            Value::Null,
            404,
            "no durable subscription",
        );
    }
    root.shows(
        &format!("durable?{hidden}"),
        json!({ "pending": 2, "paused": false }),
    );
}

#[test]
fn another_site_can_change_nothing() {
    let (broker, api) = start();
    let (new, own) = (
        |name: &str| json!({ "name": name }),
        format!("http://{}", broker.http),
    );
    for (name, value) in [
        ("Origin", "http://other.example"),
        ("Origin", "null"),
        ("Origin", "http://127.0.0.1:1"),
        ("Sec-Fetch-Site", "cross-site"),
        ("Sec-Fetch-Site", "same-site"),
    ] {
        let stranger = api.with(name, value);
        stranger.refuses("POST topics", new("a"), 403, "another site");
        stranger.refuses("DELETE topic?name=a", Value::Null, 403, "another site");
        assert!(
            !stranger
                .raw("OPTIONS", "/api/v1/topics", "")
                .head
                .contains("Access-Control")
        );
    }
    for form in [
        "text/plain",
        "application/x-www-form-urlencoded",
        "text/plain; application/json",
    ] {
        api.with("Content-Type", form)
            .refuses("POST topics", new("a"), 415, "application/json");
    }
    api.with("Origin", &own)
        .with("Content-Type", "Application/JSON; charset=utf-8")
        .ok("POST topics", new("b"));
    api.with("Sec-Fetch-Site", "same-origin")
        .ok("POST topics", new("c"));
    assert_eq!(api.column("topics", "/name"), json!(["b", "c"]));
    let head = api.raw("GET", "/", "").head;
    for header in [
        "Content-Security-Policy: default-src 'self'",
        "frame-ancestors 'none'",
        "nosniff",
    ] {
        assert_contains(&head, header);
    }
}

#[test]
fn only_expected_host_names_are_served() {
    let (_broker, api) = start_with("http_hosts = ['broker.example']");
    for host in [
        "localhost",
        "LOCALHOST:1",
        "127.0.0.1",
        "[::1]:8161",
        "Broker.example:443",
    ] {
        api.with("Host", host).get("overview");
    }
    for host in [
        "other.example",
        "localhost.other.example:8161",
        "127.0.0.1.other.example",
    ] {
        api.with("Host", host)
            .refuses("GET overview", Value::Null, 421, "http_hosts");
        assert_eq!(api.with("Host", host).raw("GET", "/healthz", "").code, 200);
    }
}

#[test]
fn naming_a_dead_letter_queue_takes_the_right_to_it() {
    let (_broker, api) = start_with_users();
    let shop = log_in(&api, "shop", PASSWORD);
    let naming = |queue| json!({ "properties": { "dead_letter_queue": queue } });
    shop.ok("POST queues", json!({ "name": "shop.jobs" }));
    for foreign in ["payroll", "{client_id}.DLQ", "DLQ.{destination}"] {
        shop.refuses(
            "PATCH queue?name=shop.jobs",
            naming(foreign),
            403,
            "may not",
        );
    }
    for own in [
        "{destination}.DLQ",
        "shop.letters.{client_id}",
        "ActiveMQ.DLQ",
    ] {
        shop.ok("PATCH queue?name=shop.jobs", naming(own));
    }
}
