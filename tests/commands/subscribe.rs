use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::support::broker::Broker;
use crate::support::wait_for;
use crate::{Run, assert_failed, finish, next_as_json, printed, restante};

#[test]
fn subscribe_leave_publish_kill_the_broker_and_return() {
    let mut broker = Broker::start();
    let register = "subscribe orders --durable billing --register";
    restante(&broker, register).succeeds();
    restante(&broker, "publish orders one two").succeeds();
    broker.restart();
    assert_eq!(restante(&broker, register).succeeds(), "");
    let returning = restante(&broker, "subscribe orders --durable billing --count 2").succeeds();
    assert_eq!(returning, "one\ntwo\n");
    broker.restart();
    let again = restante(&broker, "subscribe orders --durable billing --idle 200ms").succeeds();
    assert_eq!(again, "");
}

#[test]
fn a_plain_subscriber_gets_live_messages_that_match() {
    let broker = Broker::start();
    let words = "subscribe orders.> --selector n>5 --count 1";
    let mut subscriber = restante(&broker, words).spawn().unwrap();
    wait_for("a message to get through", || {
        restante(&broker, "publish orders.eu small -H n=5").succeeds();
        restante(&broker, "publish orders.eu large -H n=6").succeeds();
        subscriber.try_wait().unwrap()
    });
    assert_eq!(printed(finish(subscriber)), b"large\n");
}

#[test]
fn registering_and_counting_leave_the_other_messages_untouched() {
    let broker = Broker::start();
    let register = "subscribe orders --durable billing --client-id app --register";
    restante(&broker, register).succeeds();
    restante(&broker, "publish orders 1 2 3").succeeds();
    restante(&broker, register).succeeds();
    for body in ["1", "2", "3"] {
        let words = "subscribe orders --durable billing --client-id app --count 1 --json";
        let line = restante(&broker, words).succeeds();
        let message: serde_json::Value = serde_json::from_str(&line).unwrap();
        assert_eq!(message["body"], body);
        assert!(message["headers"]["redelivered"].is_null(), "{line}");
    }
}

#[test]
fn a_deleted_durable_forgets_its_backlog() {
    let broker = Broker::start();
    restante(&broker, "subscribe orders -d billing --register").succeeds();
    restante(&broker, "publish orders forgotten").succeeds();
    restante(&broker, "subscribe -d billing --delete").succeeds();
    restante(&broker, "subscribe -d billing --delete").fails(1, "billing");
    let returning = restante(&broker, "subscribe orders -d billing --idle 200ms").succeeds();
    assert_eq!(returning, "");
}

#[test]
fn what_could_not_be_written_is_not_acknowledged() {
    let broker = Broker::start();
    restante(&broker, "publish /queue/jobs kept").succeeds();
    let (_, closed_pipe) = std::io::pipe().unwrap();
    let mut subscribe = restante(&broker, "subscribe /queue/jobs");
    subscribe.stdout(closed_pipe).succeeds();
    let full_disk = File::options().write(true).open("/dev/full").unwrap();
    subscribe.stdout(full_disk).fails(1, "standard output");
    assert_eq!(next_as_json(&broker, "/queue/jobs")["body"], "kept");
}

#[test]
fn json_has_bytes_in_base64() {
    let broker = Broker::start();
    printed(restante(&broker, "publish /queue/jobs").with_input(b"\xff\0"));
    let message = next_as_json(&broker, "/queue/jobs");
    assert_eq!(message["destination"], "/queue/jobs");
    assert_eq!(message["body_base64"], "/wA=");
}

#[test]
fn a_message_cannot_drive_the_terminal() {
    let broker = Broker::start();
    restante(&broker, "publish /queue/jobs \u{1b}[2Jé").succeeds();
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let name = ptsname(&screen, Vec::new()).unwrap();
    let terminal = rustix::fs::open(name, OFlags::WRONLY | OFlags::NOCTTY, Mode::empty());
    let mut subscribe = restante(&broker, "subscribe /queue/jobs --count 1");
    subscribe.stdout(terminal.unwrap()).succeeds();
    let shown = BufReader::new(File::from(screen)).lines().next();
    assert_eq!(shown.unwrap().unwrap(), r"\u{1b}[2Jé");
}

#[test]
fn a_broker_that_goes_away_is_a_failure() {
    let mut broker = Broker::start();
    restante(&broker, "publish /queue/jobs hello").succeeds();
    let mut subscriber = restante(&broker, "subscribe /queue/jobs").spawn().unwrap();
    let mut lines = BufReader::new(subscriber.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "hello");
    broker.kill();
    assert_failed(&finish(subscriber), 1, "connection");
}

#[test]
fn a_durable_that_differs_is_reset_only_by_the_flag() {
    let broker = Broker::start();
    restante(
        &broker,
        "subscribe orders -d billing --selector n=1 --register",
    )
    .succeeds();
    restante(&broker, "publish orders kept -H n=1").succeeds();
    for mistake in ["orders", "ordres --selector n=1"] {
        restante(
            &broker,
            &format!("subscribe {mistake} -d billing --idle 100ms"),
        )
        .fails(1, "the selector \"n=1\"");
    }
    assert_eq!(
        restante(
            &broker,
            "subscribe orders -d billing --selector n=1 --count 1"
        )
        .succeeds(),
        "kept\n"
    );
    restante(&broker, "publish orders old -H n=1").succeeds();
    assert_eq!(
        restante(&broker, "subscribe orders -d billing --reset --idle 200ms").succeeds(),
        ""
    );
}

#[test]
fn another_brokers_durable_needs_the_flag_and_a_withheld_body_is_not_acknowledged() {
    let broker = Broker::start();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("tcp://{}", listener.local_addr().unwrap());
    for (flag, complaint) in [("", "give --reset"), (" --reset", "stays unacknowledged")] {
        let child = restante(
            &broker,
            &format!("subscribe orders -d billing --url {url}{flag}"),
        )
        .spawn()
        .unwrap();
        let (mut socket, mut heard) = (listener.accept().unwrap().0, String::new());
        socket
            .write_all(b"CONNECTED\nserver:ActiveMQ/5.17.2\n\n\0")
            .unwrap();
        if !flag.is_empty() {
            let mut frames = BufReader::new(&socket).split(0);
            frames.find(|frame| {
                frame
                    .as_ref()
                    .unwrap()
                    .trim_ascii()
                    .starts_with(b"SUBSCRIBE")
            });
            socket
                .write_all(b"MESSAGE\nack:1\nmessage-id:a-map\n\n\0")
                .unwrap();
        }
        assert_failed(&finish(child), 1, complaint);
        socket.read_to_string(&mut heard).unwrap();
        assert!(
            !heard.contains("ACK") && !heard.contains("SUBSCRIBE"),
            "{heard}"
        );
    }
}
