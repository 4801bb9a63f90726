//! What shows only turn by turn: that long work is sliced, what it writes, and when it is flushed.

use std::ops::Range;
use std::time::Duration;

use restante::admin::{AdminService, Caller};
use restante::auth::hash_password_with_iterations;
use restante::broker::{Broker, ConnectionId};
use restante::config::Config;
use restante::message::{Address, Message, MessageId};
use restante::protocol::http::{HttpSession, HttpStep};
use restante::protocol::{Loopback, Output};

use serde_json::{Value, json};

use crate::client::assert_has;
use crate::scenario::{Rig, START, durable_spec, text};
use crate::trace::fates;

struct Served {
    body: String,
    turns: usize,
    is_fenced: bool,
}

impl Served {
    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

fn session() -> HttpSession {
    HttpSession::new(Caller {
        certificate_subject: None,
        connection: ConnectionId(u64::MAX - 1),
        peer: ([127, 0, 0, 1], 0).into(),
    })
}

fn serve(rig: &mut Rig, request: &str, body: &str) -> Served {
    serve_while(rig, request, body, |rig| rig.turn().unwrap())
}

fn serve_while(
    rig: &mut Rig,
    request: &str,
    body: &str,
    mut between_slices: impl FnMut(&mut Rig),
) -> Served {
    let length = body.len();
    let request = format!(
        "{request} HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    let (mut admin, mut session, mut output) = (
        AdminService::new(rig.now.wall),
        session(),
        Output::default(),
    );
    for turns in 1..100_000 {
        let now = rig.now;
        if session
            .receive(
                request.as_bytes(),
                &mut admin,
                &mut rig.broker,
                &mut output,
                now,
            )
            .1
            == HttpStep::Responded
        {
            let is_fenced = output.is_fenced();
            let response = String::from_utf8(output.bytes).unwrap();
            assert!(response.starts_with("HTTP/1.1 20"), "{response}");
            return Served {
                body: response.split_once("\r\n\r\n").unwrap().1.into(),
                turns,
                is_fenced,
            };
        }
        admin.note_turn(Duration::ZERO);
        between_slices(rig);
    }
    panic!("{request} never ends");
}

#[test]
fn a_change_is_fenced_for_the_flush_and_a_look_is_not() {
    let mut rig = Rig::new("");
    assert!(serve(&mut rig, "POST /api/v1/topics", r#"{"name":"orders"}"#).is_fenced);

    assert!(!serve(&mut rig, "GET /api/v1/topics", "").is_fenced);
}

#[test]
fn a_long_backlog_is_searched_and_purged_in_slices_that_write_little() {
    let mut rig = Rig::new("");
    rig.consume("app", durable_spec("orders", 1));
    serve(
        &mut rig,
        "POST /api/v1/topic/messages?name=orders",
        r#"{"count":10000}"#,
    );
    let query = "client_id=app&name=durable";
    let search = serve(
        &mut rig,
        &format!("GET /api/v1/durable/messages?{query}&selector=n=1"),
        "",
    );
    assert!(search.turns > 4 && search.json()["items"] == json!([]));
    rig.pass(0);
    let before = rig.broker.store().disk_bytes();
    let purge = serve_while(
        &mut rig,
        &format!("POST /api/v1/durable/purge?{query}"),
        "",
        |rig| {
            assert!(
                rig.try_publish(Address::topic("orders"), &text("later"))
                    .is_ok()
            );
        },
    );
    assert_has(&purge.json(), json!({ "purged": 9999 }));
    assert!(purge.turns < 10);
    assert!(
        rig.broker.store().disk_bytes() <= before + (16 << 10),
        "at most one more segment"
    );
    let report = serve(&mut rig, &format!("GET /api/v1/durable?{query}"), "").json();
    assert_has(&report, json!({ "pending": purge.turns, "in_flight": 1 }));
}

#[test]
fn many_durables_are_listed_measured_and_deleted_in_slices() {
    let mut rig = Rig::new("");
    for n in 0..1030 {
        serve(
            &mut rig,
            "POST /api/v1/durables",
            &json!({ "client_id": "c", "name": format!("{n:01017}"), "topic": "orders" })
                .to_string(),
        );
    }
    rig.publish("orders", &["one"]);
    for request in [
        "GET /api/v1/durables",
        "GET /api/v1/overview",
        "GET /api/v1/store",
    ] {
        let served = serve(&mut rig, request, "");
        assert!(served.turns > 1 && served.body.len() < 200_000, "{request}");
    }
    let metrics = serve(&mut rig, "GET /metrics", "");
    assert!(
        metrics.turns > 5 && metrics.body.contains("\nrestante_durables_omitted 8\n"),
        "{} {:?}",
        metrics.turns,
        metrics
            .body
            .lines()
            .find(|it| it.starts_with("restante_durables_omitted"))
    );
    assert_has(
        &serve(&mut rig, "POST /api/v1/topic/purge?name=orders", "").json(),
        json!({ "purged": 1030 }),
    );
    assert!(serve(&mut rig, "DELETE /api/v1/topic?name=orders", "").turns > 5);
    assert_has(
        &serve(&mut rig, "GET /api/v1/overview", "").json(),
        json!({ "durables": 0, "topics": 0 }),
    );
}

/// Durables `0`, `1` and so on, of the client ID `c` and the topic `orders`.
fn add_durables(rig: &mut Rig, names: Range<usize>) {
    for name in names {
        let new = json!({ "client_id": "c", "name": name.to_string(), "topic": "orders" });
        serve(rig, "POST /api/v1/durables", &new.to_string());
    }
}

const SEND: &str = "POST /api/v1/topic/messages?name=orders";

#[test]
fn a_purge_measures_a_backlog_once_for_all_that_are_owed_it() {
    let mut rig = Rig::new("");
    for name in 0..600 {
        add_durables(&mut rig, name..name + 1);
        let new = json!({ "count": 7, "body": "x".repeat(name % 50) });
        serve(&mut rig, SEND, &new.to_string());
    }
    let purge = serve_while(
        &mut rig,
        "POST /api/v1/topic/purge?name=orders",
        "",
        |rig| rig.publish("orders", &["later"]),
    );
    assert_has(&purge.json(), json!({ "purged": 7 * 600 * 601 / 2 }));
    assert!((3..20).contains(&purge.turns), "{} turns", purge.turns);
    let left = serve(&mut rig, "GET /api/v1/topic/messages?name=orders", "").json();
    let sizes = left["items"].as_array().unwrap().iter();
    let bytes: u64 = sizes.map(|item| item["size"].as_u64().unwrap()).sum();
    let durables = serve(&mut rig, "GET /api/v1/durables?limit=600", "").json();
    for durable in durables["items"].as_array().unwrap() {
        assert_has(
            durable,
            json!({ "pending": purge.turns - 1, "pending_bytes": bytes }),
        );
    }
}

#[test]
fn browsing_a_topic_asks_its_many_subscribers_in_slices_and_not_for_every_message() {
    let mut rig = Rig::new("[topic.orders]\nretain_for = '1hour'");
    serve(&mut rig, SEND, "");
    add_durables(&mut rig, 0..5000);
    serve(&mut rig, SEND, r#"{"count":100}"#);
    for name in 0..4999 {
        let purge = format!("POST /api/v1/durable/purge?client_id=c&name={name}");
        serve(&mut rig, &purge, "");
    }
    let browse = "GET /api/v1/topic/messages?name=orders";
    let page = serve(&mut rig, browse, "");
    let (first, second) = (&page.json()["items"][0], &page.json()["items"][1]);
    assert_eq!([&first["state"], &second["state"]], ["retained", "pending"]);
    assert!(page.turns < 10, "{} turns", page.turns);
    let none = serve(&mut rig, &format!("{browse}&selector=n=1"), "");
    assert_eq!(none.turns, 1);
    let reference = first["ref"].as_str().unwrap();
    let fetch = format!("GET /api/v1/topic/message?name=orders&ref={reference}");
    let alone = serve(&mut rig, &fetch, "");
    assert!(alone.turns > 2 && alone.json() == *first);
}

#[test]
fn a_wildcard_is_counted_topic_by_topic_and_keeps_the_counts_of_deleted_ones() {
    let mut rig = Rig::new("");
    rig.register("app", durable_spec("t.>", 1));
    rig.publish("t.deleted", &["one"]);
    rig.drain("app", durable_spec("t.>", 1));
    serve(&mut rig, "DELETE /api/v1/topic?name=t.deleted", "");
    for topic in 0..1500 {
        rig.publish(&format!("t.{topic}"), &["two"]);
    }
    // The last topic is counted first, so what it gets later does not show.
    let show = "GET /api/v1/durable?client_id=app&name=durable";
    let report = serve_while(&mut rig, show, "", |rig| rig.publish("t.1499", &["later"]));
    assert!(report.turns > 2);
    assert_has(
        &report.json(),
        json!({ "pending": 1500, "dequeued": 1, "enqueued": 1501 }),
    );
}

#[test]
fn a_request_stays_in_its_connections_buffer_until_it_has_logged_in() {
    let hash = hash_password_with_iterations("p", 5000);
    let config =
        format!("memory = true\n[[user]]\nname = 'u'\npassword_hash = '{hash}'\nadmin = '>'");
    let mut broker = Broker::open(&Config::parse(&config).unwrap(), START).unwrap();
    let request = b"GET /api/v1/topics HTTP/1.1\r\nAuthorization: Basic dTpw\r\n\r\n";
    let (mut admin, mut session, mut output) =
        (AdminService::new(START.wall), session(), Output::default());
    let steps = (0..100).map(|_| {
        broker.turn(&mut Loopback::default(), START).unwrap();
        session.receive(request, &mut admin, &mut broker, &mut output, START)
    });
    let (turn, last) = (steps
        .enumerate()
        .find(|(_, step)| *step != (0, HttpStep::Working)))
    .unwrap();
    assert_eq!(last, (request.len(), HttpStep::Responded));
    assert!(turn > 2 && output.bytes.starts_with(b"HTTP/1.1 200"));
}

#[test]
fn a_trace_outlasts_compaction_and_claims_no_more_than_is_known() {
    let mut rig = Rig::new("");
    for (client, topic) in [
        ("away", "orders"),
        ("done", "orders"),
        ("done with noise", "noise"),
    ] {
        rig.register(client, durable_spec(topic, 100));
    }
    for (sequence, topic) in [(1, "orders"), (2, "noise"), (3, "orders")] {
        rig.publish("noise", &["noise"; 1500]);
        let id = MessageId {
            connection: "ID:a",
            sequence,
            ..MessageId::default()
        };
        rig.try_publish(
            Address::topic(topic),
            &Message {
                id,
                ..text("traced")
            },
        )
        .unwrap();
    }
    rig.drain("done", durable_spec("orders", 100));
    rig.publish("noise", &["noise"; 1500]);
    rig.drain("done with noise", durable_spec("noise", 100));
    let segments = |rig: &Rig| rig.broker.store().segment_count();
    let before = segments(&rig);
    let during = serve_while(&mut rig, "GET /api/v1/trace?id=ID:a:0:0:3", "", |rig| {
        rig.pass(30_000)
    });
    assert!(
        during.turns > 1 && segments(&rig) < before / 2,
        "{before} segments, then {}",
        segments(&rig)
    );
    let states = |trace: Value| {
        trace["copies"][0]["subscriptions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|fate| fate["state"].clone())
            .collect::<Value>()
    };
    assert_eq!(states(during.json()), json!(["pending", "settled"]));
    let after = serve(&mut rig, "GET /api/v1/trace?id=ID:a:0:0:1", "").json();
    assert_eq!(after["copies"][0]["subscriptions"][1]["cause"], Value::Null);
    assert_eq!(states(after), json!(["pending", "settled"]));
    assert_eq!(
        fates(&serve(&mut rig, "GET /api/v1/trace?id=ID:a:0:0:2", "").json()),
        json!([])
    );
}
