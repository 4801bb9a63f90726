//! The library's public API.

use std::io::ErrorKind;
use std::thread;

use restante::Server;

use crate::support::assert_contains;
use crate::support::stomp::Client;

const FREE_PORTS: &str = "listen = '127.0.0.1:0'\nhttp = '127.0.0.1:0'\n";

fn with_embedded_broker(config: &str, use_it: impl FnOnce(Client)) {
    let server = Server::bind(config).unwrap();
    let (address, handle) = (server.client_addresses()[0], server.stop_handle());
    let running = thread::spawn(|| server.run());
    use_it(Client::connect(address, &[]));
    handle.stop();
    running.join().unwrap().unwrap();
    handle.stop();
}

#[test]
fn an_embedded_broker_can_be_stopped_and_started_again_on_its_data() {
    let directory = tempfile::tempdir().unwrap();
    let config = format!("{FREE_PORTS}data = '{}'", directory.path().display());
    with_embedded_broker(&config, |mut client| client.publish("/queue/q", "kept"));
    with_embedded_broker(&config, |mut client| {
        client.subscribe("/queue/q", &[]);
        assert_eq!(client.expect("MESSAGE").body, "kept");
    });
}

#[test]
fn a_stop_that_comes_before_the_run_is_not_lost() {
    let server = Server::bind(&format!("{FREE_PORTS}memory = true")).unwrap();
    server.stop_handle().stop();
    server.run().unwrap();
}

#[test]
fn a_mistake_in_the_config_is_named() {
    let error = Server::bind(&format!("{FREE_PORTS}colour = 1")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert_contains(&error.to_string(), "colour");
}
