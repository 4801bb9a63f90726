//! Connections, descriptors, time to log in, and buffered bytes.

use std::thread;
use std::time::Duration;

use restante::cli::stream::Security::Plain;
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use crate::support::broker::{Broker, Launch};
use crate::support::http::get;
use crate::support::stomp::Client;
use crate::support::{assert_contains, wait_for};

fn after_shell(prelude: &str) -> Broker {
    let prelude = prelude.to_owned();
    Launch {
        prelude,
        ..Launch::default()
    }
    .start()
}

/// The error is the broker's reason.
fn try_to_connect(broker: &Broker) -> Result<Client, String> {
    let mut client = Client::open(broker.address, &Plain);
    match client.log_in(&[]) {
        Ok(answer) if answer.command == "CONNECTED" => Ok(client),
        Ok(answer) => Err(answer.body),
        Err(error) => Err(error.to_string()),
    }
}

#[test]
fn a_client_beyond_max_connections_is_told_why_and_gets_in_when_another_leaves() {
    let broker = Broker::with_config("limits.max_connections = 2");
    let [first, _second] = [(); 2].map(|()| Client::connect(broker.address, &[]));
    assert_contains(
        &try_to_connect(&broker).err().unwrap(),
        "max_connections is 2",
    );
    assert_eq!(get(broker.http, &Plain, "/healthz").0, 200);
    drop(first);
    wait_for("a free seat", || try_to_connect(&broker).ok());
}

#[test]
fn a_client_that_does_not_log_in_is_dropped_and_one_that_did_is_not() {
    let broker = Broker::with_config("limits.login_timeout = '2s'");
    let mut prompt = Client::connect(broker.address, &[]);
    let [mut mute, mut dawdling] = [(); 2].map(|()| Client::open(broker.address, &Plain));
    dawdling.write("CONNECT\n").unwrap();
    assert_contains(&dawdling.expect("ERROR").body, "login_timeout");
    mute.expect_end();
    prompt.publish("/queue/q", "still here");
}

#[test]
fn the_soft_limit_on_descriptors_is_raised() {
    let broker = after_shell("ulimit -S -n 256");
    let _clients = [(); 260].map(|()| Client::connect(broker.address, &[]));
}

#[test]
fn clients_cannot_take_the_descriptors_that_the_store_needs() {
    let broker = after_shell("ulimit -n 256");
    let mut clients: Vec<_> = (0..256)
        .map_while(|_| try_to_connect(&broker).ok())
        .collect();
    assert_contains(
        &try_to_connect(&broker).err().unwrap(),
        "limit on open files",
    );
    let _pressing = [(); 200].map(|()| Client::open(broker.address, &Plain));
    broker.wait_for_log("leaving out further warnings");
    assert_eq!(get(broker.http, &Plain, "/healthz").0, 200);
    let open = std::fs::read_dir(format!("/proc/{}/fd", broker.pid().as_raw_nonzero()));
    assert!(open.unwrap().count() <= 256 - 128);
    clients[0].publish("/queue/q", "stored");
}

#[test]
fn without_any_descriptor_it_neither_dies_nor_spins() {
    let broker = Broker::with_config("memory = true");
    let mut early = Client::connect(broker.address, &[]);
    let none = Rlimit {
        current: Some(3),
        ..getrlimit(Resource::Nofile)
    };
    let before = prlimit(Some(broker.pid()), Resource::Nofile, none).unwrap();
    let mut late = Client::open(broker.address, &Plain);
    broker.wait_for_log("cannot accept");
    let ticks = broker.ticks();
    thread::sleep(Duration::from_secs(1));
    assert!(broker.ticks() - ticks < 10);
    early.request("SEND", &[("destination", "/topic/t")], "served");
    prlimit(Some(broker.pid()), Resource::Nofile, before).unwrap();
    assert_eq!(late.log_in(&[]).unwrap().command, "CONNECTED");
}

#[test]
fn the_largest_message_passes_and_leaves_no_buffer_behind() {
    let broker = Broker::start();
    let body = "x".repeat((100 << 20) - 1024);
    let mut client = Client::connect(broker.address, &[]);
    client.publish("/queue/q", &body);
    client.subscribe("/queue/q", &[]);
    assert!(client.expect("MESSAGE").body == body);
    wait_for("the heap to shrink", || {
        (broker.status("RssAnon") < 32 << 10).then_some(())
    });
}

#[test]
fn the_error_for_an_oversized_frame_reaches_a_client_that_is_still_sending_it() {
    let broker = Broker::with_config("limits.max_message_bytes = '1MB'");
    let mut client = Client::connect(broker.address, &[]);
    let headers = [("destination", "/queue/q")];
    client
        .send("SEND", &headers, &"x".repeat(32 << 20))
        .unwrap();
    client.expect("ERROR");
    client.expect_end();
}

#[test]
fn large_messages_pass_both_ways_through_buffers_that_cannot_hold_them_all() {
    let broker =
        Broker::with_config("[limits]\nmax_buffered_bytes = '8MB'\nmax_message_bytes = '4MB'");
    let body = "x".repeat(3 << 20);
    let mut clients = [(); 6].map(|()| Client::connect(broker.address, &[]));
    for client in &mut clients {
        client.subscribe("/topic/t", &[]);
    }
    thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| Client::connect(broker.address, &[]).publish("/topic/t", &body));
            scope.spawn(|| (0..6).for_each(|_| assert!(client.expect("MESSAGE").body == body)));
        }
    });
}
