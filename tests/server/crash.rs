//! `kill -9` at random moments under load.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::support::broker::{Broker, Launch};
use crate::support::random::Random;
use crate::support::stomp::{Client, Frame, encode};
use crate::support::wait_for;

const TOPIC: &str = "/topic/load";
const ROUNDS: u64 = 8;
/// How many messages each publisher keeps in flight.
const WINDOWS: [u64; 3] = [1, 16, 256];

/// A publisher numbers its messages from 0 in each round.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Label {
    publisher: usize,
    round: u64,
    number: u64,
}

impl Label {
    fn body(self) -> String {
        let padding = format!("{:x}.", self.number).repeat((self.number * 37 % 500) as usize);
        format!(
            "{} {} {} {padding}",
            self.publisher, self.round, self.number
        )
    }

    fn of(message: &Frame) -> Self {
        let mut numbers = message.body.split(' ').map(|it| it.parse::<u64>().unwrap());
        let label = Self {
            publisher: numbers.next().unwrap() as usize,
            round: numbers.next().unwrap(),
            number: numbers.next().unwrap(),
        };
        assert_eq!(message.body, label.body());
        label
    }
}

/// What one subscription has received: a count per round and publisher.
#[derive(Default)]
struct Tally([[u64; WINDOWS.len()]; ROUNDS as usize]);

impl Tally {
    fn count(&mut self, message: &Frame) {
        let label = Label::of(message);
        let later_rounds = &self.0[label.round as usize + 1..];
        let is_overtaken = later_rounds.iter().any(|round| round[label.publisher] > 0);
        let next = &mut self.0[label.round as usize][label.publisher];
        if label.number < *next {
            assert_eq!(message.header("redelivered"), Some("true"), "{label:?}");
        } else {
            assert!(
                label.number == *next && !is_overtaken,
                "{label:?} came before {next}"
            );
            *next += 1;
        }
    }

    /// Ends with an error when the broker dies, or at the message `end`.
    fn consume(&mut self, subscriber: &mut Client) -> io::Result<()> {
        loop {
            let message = subscriber.receive()?;
            if message.body == "end" {
                return Ok(());
            }
            self.count(&message);
            subscriber.ack(&message)?;
        }
    }
}

/// Ends when the broker dies.
fn publish(mut client: Client, mut label: Label, confirmed: &AtomicU64) -> io::Result<()> {
    loop {
        while label.number < confirmed.load(Relaxed) + WINDOWS[label.publisher] {
            let receipt = label.number.to_string();
            let headers = [
                ("destination", TOPIC),
                ("persistent", "true"),
                ("receipt", &receipt),
            ];
            client.write(&encode("SEND", &headers, &label.body()))?;
            label.number += 1;
        }
        let receipt = client.receive()?;
        assert_eq!(receipt.command, "RECEIPT", "{receipt:?}");
        let number = confirmed.fetch_add(1, Relaxed).to_string();
        assert_eq!(receipt.header("receipt-id"), Some(number.as_str()));
    }
}

/// Returns how many messages of each publisher were confirmed.
fn load_and_kill(
    broker: &mut Broker,
    round: u64,
    live: &mut Tally,
    random: &mut Random,
) -> [u64; 3] {
    let confirmed = WINDOWS.map(|_| AtomicU64::new(0));
    let mut subscriber = Client::durable(broker.address, TOPIC, "live");
    let publishers = WINDOWS.map(|_| Client::connect(broker.address, &[]));
    thread::scope(|scope| {
        scope.spawn(|| live.consume(&mut subscriber));
        for (publisher, (client, count)) in publishers.into_iter().zip(&confirmed).enumerate() {
            let label = Label {
                publisher,
                round,
                number: 0,
            };
            scope.spawn(move || publish(client, label, count));
        }
        let all_started = || confirmed.iter().all(|count| count.load(Relaxed) > 0);
        wait_for("the first confirmations", || all_started().then_some(()));
        thread::sleep(Duration::from_micros(random.below(150_000)));
        broker.kill();
    });
    confirmed.map(AtomicU64::into_inner)
}

fn drain(address: SocketAddr, name: &str, mut tally: Tally) -> Tally {
    let mut subscriber = Client::durable(address, TOPIC, name);
    tally.consume(&mut subscriber).unwrap();
    tally
}

fn survive_kills(sync: &str) {
    let mut random = Random::seeded();
    let mut broker = Launch {
        arguments: vec!["--sync".into(), sync.into()],
        ..Launch::default()
    }
    .start();
    Client::durable(broker.address, TOPIC, "away");
    let (mut live, mut confirmed) = (Tally::default(), Vec::new());
    for round in 0..ROUNDS {
        confirmed.extend(load_and_kill(&mut broker, round, &mut live, &mut random));
        broker.restart();
    }
    Client::connect(broker.address, &[]).publish(TOPIC, "end");
    let live = drain(broker.address, "live", live);
    let away = drain(broker.address, "away", Tally::default());
    assert_eq!(live.0, away.0, "both are owed the same messages");
    let mut pairs = away.0.as_flattened().iter().zip(&confirmed);
    assert!(
        pairs.all(|(received, confirmed)| received >= confirmed),
        "{:?} < {confirmed:?}",
        away.0
    );
}

#[test]
fn every_confirmed_message_survives_in_order() {
    survive_kills("always");
}

#[test]
fn every_confirmed_message_survives_in_order_between_timed_flushes() {
    survive_kills("100ms");
}
