//! How a backbone asks for deliveries, tick by tick, with the server's part written out.

use std::time::Duration;

use restante::bridge::LinkSession;
use restante::broker::{Broker, ConnectionId, LinkId};
use restante::config::Config;
use restante::message::Timestamp;
use restante::protocol::{Driver, Output};
use restante::time::Now;

use crate::support::assert_contains;

const NOW: Now = Now::starting_at(Timestamp(1_800_000_000_000));

struct Member {
    broker: Broker,
    driver: Driver<LinkSession>,
    now: Now,
    output: Output,
    inbox: String,
}

impl Member {
    /// Its stream and its consumer exist.
    fn connected() -> Self {
        let config = "name = 'a'\nmemory = true\n[backbone]\naddress = '127.0.0.1:1'";
        let broker = Broker::open(&Config::parse(config).unwrap(), NOW).unwrap();
        let mut output = Output::default();
        let mut member = Self {
            driver: Driver::new(
                ConnectionId(1),
                ([127, 0, 0, 1], 1).into(),
                LinkSession::new(LinkId(0), &broker, false, &mut output),
            ),
            now: NOW,
            broker,
            output,
            inbox: String::new(),
        };
        let login = member.hear("INFO {}\r\n");
        let (_, rest) = login.split_once("\nSUB ").unwrap();
        member.inbox = rest.split_once(".>").unwrap().0.into();
        let found = format!("MSG {}.setup 1 2\r\n{{}}\r\n", member.inbox);
        assert_eq!(pulls(&member.hear(&found.repeat(2))), 1);
        member
    }

    /// Returns what it says in turn.
    fn hear(&mut self, frames: &str) -> String {
        let (taken, _) = self.driver.receive(
            frames.as_bytes(),
            &mut self.broker,
            &mut self.output,
            self.now,
        );
        assert_eq!(taken, frames.len());
        let said = String::from_utf8(self.output.bytes.clone()).unwrap();
        self.output.clear();
        said
    }

    /// The pulls that it makes for the end of one, and in the tick after that.
    fn second_with(&mut self, status: &str) -> usize {
        let headers = format!("NATS/1.0 {status}\r\n\r\n");
        let (inbox, size) = (&self.inbox, headers.len());
        let frame = format!("HMSG {inbox}.pull 1 {size} {size}\r\n{headers}\r\n");
        pulls(&self.hear(&frame)) + self.silent_second()
    }

    fn silent_second(&mut self) -> usize {
        self.now = self.now.after(Duration::from_secs(1));
        pulls(&self.hear(""))
    }
}

fn pulls(said: &str) -> usize {
    said.matches("MSG.NEXT").count()
}

#[test]
fn pulls_do_not_pile_up_while_a_backlog_arrives() {
    let mut member = Member::connected();
    for _ in 0..20 {
        assert_eq!(member.second_with("409 Message Size Exceeds MaxBytes"), 1);
    }
    assert_eq!(member.silent_second(), 1);
    assert_eq!(member.second_with("408 Request Timeout"), 2);
    assert_eq!(member.second_with("408 Request Timeout"), 1);
}

#[test]
fn a_server_that_falls_silent_is_given_up() {
    let mut member = Member::connected();
    let pulls = [(); 7].map(|()| member.silent_second());
    assert_eq!(pulls, [1, 1, 1, 1, 1, 1, 0]);
    assert_contains(&member.driver.session.failure.unwrap(), "has not answered");
}
