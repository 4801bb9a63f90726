//! Starting, idling and stopping.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::command_line::assert_serve_fails;
use crate::support::broker::{Broker, Launch};
use crate::support::stomp::Client;
use crate::support::wait_for;

#[test]
fn the_log_names_every_listener_in_order_and_then_says_ready() {
    let broker = Launch {
        arguments: vec!["--listen".into(), "127.0.0.1:0".into()],
        ..Launch::default()
    }
    .start();
    let log = broker.log();
    let messages = log.lines().map(|line| line.split_once("] ").unwrap().1);
    let last: Vec<_> = messages
        .skip_while(|it| !it.starts_with("listening"))
        .collect();
    let second = last[1].strip_prefix("listening for clients on ").unwrap();
    Client::connect(second.parse().unwrap(), &[]);
    let http = format!("listening for HTTP on {}", broker.http);
    assert_eq!(last[2..], [&http, "ready"]);
}

#[test]
fn the_data_directory_is_private_and_locked_against_a_second_broker() {
    let broker = Broker::start();
    let mode = broker.data().metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
    assert_serve_fails(&["--data", broker.data().to_str().unwrap()], 1, "in use");
    Client::connect(broker.address, &[]).publish("/queue/q", "unharmed");
}

#[test]
fn sigint_and_sigterm_stop_it_cleanly() {
    let mut broker = Broker::start();
    for signal in [Signal::INT, Signal::TERM] {
        let mut client = Client::connect(broker.address, &[]);
        client.publish("/queue/q", "kept");
        broker.signal(signal);
        client.expect_end();
        assert!(broker.wait_for_exit().success());
        assert!(broker.log().ends_with("] stopped\n"));
        broker.restart();
    }
    let mut client = Client::connect(broker.address, &[]);
    client.subscribe("/queue/q", &[]);
    assert_eq!([(); 2].map(|()| client.expect("MESSAGE").body), ["kept"; 2]);
}

#[test]
fn it_has_one_thread_which_sleeps_when_idle() {
    let broker = Broker::start();
    let mut client = Client::connect(broker.address, &[]);
    client.publish("/queue/q", "work");
    assert_eq!(broker.status("Threads"), 1);
    let activity = || (broker.ticks(), broker.status("voluntary_ctxt_switches"));
    wait_for("half a second without a wake-up", || {
        let before = activity();
        sleep(Duration::from_millis(500));
        (activity() == before).then_some(())
    });
}

#[test]
fn heartbeats_are_sent_and_a_silent_client_loses_its_client_id() {
    let broker = Broker::start();
    let mut listening = Client::connect(broker.address, &[("heart-beat", "0,100")]);
    let mut beats = [0; 3];
    listening.stream.read_exact(&mut beats).unwrap();
    assert_eq!(&beats, b"\n\n\n");

    let mut silent = Client::connect(
        broker.address,
        &[("heart-beat", "100,0"), ("client-id", "c")],
    );
    silent.expect("ERROR");
    Client::connect(broker.address, &[("client-id", "c")]);
}

#[test]
fn a_frozen_broker_drops_no_client_that_kept_beating() {
    let broker = Broker::start();
    let mut client = Client::connect(broker.address, &[("heart-beat", "1000,0")]);
    broker.signal(Signal::STOP);
    for _ in 0..30 {
        client.write("\n").unwrap();
        sleep(Duration::from_millis(100));
    }
    broker.signal(Signal::CONT);
    client.publish("/queue/q", "still here");
}
