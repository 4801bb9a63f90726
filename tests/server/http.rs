//! The health check, and clients on the wrong port.

use restante::cli::stream::Security::Plain;

use crate::support::assert_contains;
use crate::support::broker::Broker;
use crate::support::http::{exchange, get};

#[test]
fn a_healthy_broker_says_so() {
    let broker = Broker::start();
    let (code, body) = get(broker.http, &Plain, "/healthz?probe=1");
    let report: serde_json::Value = serde_json::from_str(&body).unwrap();
    assert_eq!(
        report,
        serde_json::json!({ "status": "healthy", "problems": [] })
    );
    assert_eq!(code, 200);
}

#[test]
fn pipelined_requests_are_answered_in_order_on_one_connection() {
    let broker = Broker::start();
    let requests = [
        "HEAD /healthz",
        "GET /absent",
        "PUT /healthz",
        "GET /healthz",
    ]
    .map(|line| format!("{line} HTTP/1.1\r\nHost: localhost\r\n\r\n"));
    let text = exchange(
        broker.http,
        &Plain,
        (requests.concat() + "?\r\n").as_bytes(),
    );
    let responses = text.lines().filter_map(|it| it.strip_prefix("HTTP/1.1 "));
    let codes: Vec<_> = responses.map(|rest| &rest[..3]).collect();
    assert_eq!(codes, ["200", "404", "405", "200", "400"]);
    assert_eq!(text.matches("healthy").count(), 1, "HEAD gets no body");
}

#[test]
fn a_client_on_the_wrong_port_is_told_so() {
    let broker = Broker::start();
    let (clients, http) = (broker.address, broker.http);
    let cases: [(_, &[u8], _); 5] = [
        (
            clients,
            b"GET / HTTP/1.1\r\n\r\n",
            "HTTP arrived on a port that speaks OpenWire",
        ),
        (
            clients,
            b"\x16\x03\x01\x02\0",
            "TLS arrived on a port that speaks no TLS",
        ),
        (http, b"AMQP\0\x01\0\0", "AMQP arrived"),
        (http, b"\x16\x03\x01\x02\0", "TLS arrived"),
        (
            http,
            b"\0\0\x01\0\x01ActiveMQ",
            "OpenWire arrived on a port that speaks HTTP",
        ),
    ];
    for (address, greeting, complaint) in cases {
        assert_contains(&exchange(address, &Plain, greeting), complaint);
        assert_contains(&broker.log(), complaint);
    }
}
