//! How a link gets to the other side: host names, TLS, logins and rights.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use restante::config::Config;

use crate::fixtures::*;
use crate::support::broker::{Broker, Launch};
use crate::support::certificates::Certificates;
use crate::support::stomp::Client;
use crate::support::{assert_contains, wait_for};

/// `keys` go into the table of its peer `far`.
fn near(address: &str, keys: &str) -> String {
    format!("name = 'near'\n{REPLICATED}[[peer]]\nname = 'far'\naddress = '{address}'\n{keys}")
}

/// Its own link leads to `nowhere`, which never answers.
fn far(nowhere: &TcpListener, tables: &str) -> String {
    let address = nowhere.local_addr().unwrap();
    format!("name = 'far'\n[[peer]]\nname = 'near'\naddress = '{address}'\n{tables}")
}

fn nowhere() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

#[test]
fn a_link_logs_in_over_tls_and_has_only_its_users_rights() {
    let (certificates, nowhere) = (Certificates::generate(), nowhere());
    let reader = user("reader", "subscribe = '>'");
    let config = |rights| far(&nowhere, &(user("link", rights) + &reader));
    let mut far = Launch {
        config: config("publish = 'other'"),
        ..certificates.launch()
    }
    .start();
    let address = format!("ssl://localhost:{}", far.address.port());
    let keys = |password, ca| format!("user = 'link'\npassword = '{password}'\nca = '{ca}'");

    let stranger = Certificates::generate();
    let mut near = Broker::with_config(&near(&address, &keys("secret", &stranger.authority)));
    publish(near.address, TOPIC, &["waits"]);
    near.wait_for_log("invalid peer certificate");
    near.reconfigure(&self::near(
        &address,
        &keys("wrong", &certificates.authority),
    ));
    near.wait_for_log("the user name or the password is wrong");
    near.reconfigure(&self::near(
        &address,
        &keys("secret", &certificates.authority),
    ));
    near.wait_for_log("may not publish to topic://disquota");

    let attach = |far: &Broker| {
        let mut client = Client::open(far.address, &certificates.trust());
        let login = [
            ("login", "reader"),
            ("passcode", "secret"),
            ("client-id", "reader"),
        ];
        assert_eq!(client.log_in(&login).unwrap().command, "CONNECTED");
        client.subscribe(TOPIC, &[("activemq.subscriptionName", "reader")]);
        client
    };
    drop(attach(&far));
    far.reconfigure(&config("publish = 'disquota'"));
    let message = attach(&far).expect("MESSAGE");
    assert_eq!(message.body, "waits");
    assert_eq!(message.header("JMSXUserID"), Some("link"));
    assert_eq!(near.status("Threads"), 1);
}

#[test]
fn nothing_goes_to_the_wrong_broker_or_to_one_that_does_not_know_the_sender() {
    let mut other = Broker::with_config("name = 'other'");
    let near = Broker::with_config(&near(&other.address.to_string(), ""));
    publish(near.address, TOPIC, &["waits"]);
    near.wait_for_log(r#"the broker there is named \"other\", not \"far\""#);
    other.reconfigure("name = 'far'");
    near.wait_for_log(r#"no [[peer]] named \"near\""#);
    drop(reader(&other));
    other.reconfigure(&far(&nowhere(), ""));
    expect_bodies(&mut reader(&other), &["waits"]);
}

#[test]
fn a_look_up_that_hangs_holds_nobody_up_and_a_failed_one_is_made_again() {
    // Stands in for the system's resolver. Each call waits for a line to be written to `answers`.
    let tools = tempfile::tempdir().unwrap();
    let (getent, answers) = (tools.path().join("getent"), tools.path().join("answers"));
    let script = format!("#!/bin/sh\nexec timeout 60 head -n 1 {answers:?}\n");
    fs::write(&getent, script).unwrap();
    fs::set_permissions(&getent, fs::Permissions::from_mode(0o755)).unwrap();
    let nowhere = nowhere();
    let far = Broker::with_config(&far(&nowhere, ""));
    let near = Launch {
        config: near(&format!("far.invalid:{}", far.address.port()), ""),
        prelude: format!("mkfifo {answers:?}; PATH={:?}:$PATH", tools.path()),
        ..Launch::default()
    }
    .start();
    let mut subscriber = reader(&far);
    publish(near.address, TOPIC, &["waits"]);

    fs::write(&answers, "\n").unwrap();
    near.wait_for_log("cannot look the host up: the name has no address");
    fs::write(&answers, "127.0.0.1 STREAM far.invalid\n").unwrap();
    expect_bodies(&mut subscriber, &["waits"]);
}

#[test]
fn a_peer_that_never_answers_holds_nobody_up() {
    let nowhere = nowhere();
    let near = Broker::with_config(&near(&nowhere.local_addr().unwrap().to_string(), ""));
    nowhere.set_nonblocking(true).unwrap();
    let _silent = wait_for("the link to connect", || nowhere.accept().ok());
    let mut subscriber = reader(&near);
    publish(near.address, TOPIC, &["local"]);
    expect_bodies(&mut subscriber, &["local"]);
}

#[test]
fn mistakes_in_a_links_table_are_named() {
    let bridge = "[[bridge]]\nname = 'old'\naddress = 'localhost:1'\n";
    let peer = "[[peer]]\nname = 'b'\naddress = 'localhost:1'\n";
    for (config, cause) in [
        (peer.to_owned(), "needs a name of its own"),
        (format!("name = 'b'\n{peer}"), "this broker's own name"),
        (format!("name = 'a@x'\n{peer}"), "ASCII letters"),
        (format!("{peer}{peer}"), "defined twice"),
        (format!("{peer}ca = 'ca.crt'"), "ssl://"),
        (format!("{peer}send = 'topic://a'"), "unknown key \"send\""),
        ("[[peer]]\nname = 'b'".into(), "needs an address"),
        ("[[peer]]\naddress = '-x:1'".into(), "expected HOST:PORT"),
        (bridge.to_owned(), "needs patterns"),
        (format!("{bridge}send = 'a'"), "topic:// or queue://"),
        (
            format!("{bridge}send = 'queue://a.*'\nreceive = 'queue://*.b'"),
            "one direction only",
        ),
        ("[backbone]\nreplicas = 6".into(), "from 1 to 5"),
    ] {
        let parsed = Config::parse(&config).map_err(|error| error.to_string());
        assert_contains(&parsed.and_then(|it| it.check()).unwrap_err(), cause);
    }
}
