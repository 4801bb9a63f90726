//! What real clients send, although no specification asks for it.

use std::net::TcpStream;

use restante::cli::stream::Security;
use rustix::process::Signal;

use crate::support::broker::Broker;
use crate::support::stomp::Client;
use crate::support::{assert_contains, http};

/// stomp-php and stompjms choose their dialect by it.
#[test]
fn the_server_header_starts_as_activemqs_and_names_restante() {
    let broker = Broker::start();
    let answer = Client::open(broker.address, &Security::Plain)
        .log_in(&[])
        .unwrap();
    let server = answer.header("server").unwrap();
    assert!(
        server.starts_with("ActiveMQ/") && server.contains("Restante/"),
        "{server}"
    );
}

#[test]
fn an_ack_may_repeat_the_length_of_its_message() {
    let broker = Broker::start();
    let mut client = Client::connect(broker.address, &[]);
    client.subscribe("/queue/q", &[("ack", "client")]);
    client
        .send(
            "SEND",
            &[("destination", "/queue/q"), ("content-length", "4")],
            "body",
        )
        .unwrap();
    let message = client.expect("MESSAGE");
    client.request(
        "ACK",
        &[
            ("id", message.header("ack").unwrap()),
            ("content-length", "4"),
        ],
        "",
    );
}

#[test]
fn jms_names_set_the_headers_and_one_id_serves_several_topics() {
    let broker = Broker::start();
    let (mut client, topics) = (
        Client::connect(broker.address, &[]),
        ["/topic/a", "/topic/b", "/topic/c"],
    );
    topics
        .iter()
        .for_each(|topic| client.request("SUBSCRIBE", &[("id", "1"), ("destination", topic)], ""));
    for topic in topics {
        let headers = [
            ("destination", topic),
            ("JMSCorrelationID", "c"),
            ("JMSType", "t"),
            ("JMSPriority", "9"),
            ("JMSDeliveryMode", "2"),
            ("JMSExpiration", "4000000000000"),
        ];
        client.send("SEND", &headers, "").unwrap();
        let message = client.expect("MESSAGE");
        let found = [
            "destination",
            "correlation-id",
            "type",
            "priority",
            "persistent",
            "expires",
        ]
        .map(|name| message.header(name).unwrap());
        assert_eq!(found, [topic, "c", "t", "9", "true", "4000000000000"]);
    }
}

#[test]
fn a_chunked_body_and_an_absolute_target_are_taken_behind_many_silent_connections() {
    let broker = Broker::start();
    let _silent: Vec<_> = (0..400)
        .map(|_| TcpStream::connect(broker.http).unwrap())
        .collect();
    let address = broker.http;
    let request = format!(
        "POST http://{address}/api/v1/topics HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n5\r\n{{\"nam\r\n7\r\ne\":\"t\"}}\r\n0\r\n\r\n"
    );
    let answer = http::exchange(address, &Security::Plain, request.as_bytes());
    assert_contains(&answer, "HTTP/1.1 201");
    assert_contains(&answer, "\r\nDate: ");
}

#[test]
fn a_hang_up_signal_does_not_end_the_broker() {
    let broker = Broker::start();
    broker.signal(Signal::HUP);
    Client::connect(broker.address, &[]).publish("/queue/q", "alive");
}
