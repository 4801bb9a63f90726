//! One topic's accounts: what was sent, confirmed and delivered, and how long that took.

use std::time::{Duration, Instant};

use super::checks::{Bodies, Label, Order};
use super::dialect::{Dialect, Envelope};
use super::{Mode, Pace, Timed, Traffic, Until};
use crate::Result;

/// Publishers wait while this many deliveries are outstanding, so that a broker that confirms
/// faster than it delivers is measured at the rate that it can keep up.
const MAX_UNDELIVERED: u64 = 8192;

pub struct Topic {
    pub name: String,
    pub traffic: Traffic,
    pub publishers: Vec<Publisher>,
    /// The connections of its online subscribers.
    pub subscribers: Vec<usize>,
    /// `None` while its publishers rest.
    pub phase: Option<Phase>,
    pub delivered: u64,
    pub latencies: Vec<Duration>,
    /// By all publishers together.
    pub sent: u64,
    bodies: Bodies,
}

/// A stretch of publishing.
#[derive(Clone, Copy)]
pub struct Phase {
    pub start: Instant,
    pub pace: Pace,
    pub until: Until,
}

pub struct Publisher {
    pub connection: usize,
    dialect: &'static dyn Dialect,
    /// One for each shard.
    envelopes: Vec<Envelope>,
    sent: u64,
    confirmed: u64,
    /// When each message of this phase was sent or, at a fixed rate, was due.
    departures: Vec<Instant>,
}

impl Publisher {
    pub fn new(connection: usize, dialect: &'static dyn Dialect, envelopes: Vec<Envelope>) -> Self {
        Self {
            connection,
            dialect,
            envelopes,
            sent: 0,
            confirmed: 0,
            departures: Vec::new(),
        }
    }

    /// `None` for a message of an earlier phase.
    fn latency(&self, sequence: u64, now: Instant) -> Option<Duration> {
        let index = (self.departures.len() as u64).checked_sub(self.sent - sequence)?;
        Some(now - self.departures[index as usize])
    }
}

impl Topic {
    pub fn new(name: String, traffic: Traffic, seed: u64) -> Self {
        Self {
            name,
            traffic,
            publishers: Vec::new(),
            subscribers: Vec::new(),
            phase: None,
            delivered: 0,
            latencies: Vec::new(),
            sent: 0,
            bodies: Bodies::new(traffic.size, seed),
        }
    }

    /// Ends the phase, and returns how many messages it sent.
    pub fn rest(&mut self) -> u64 {
        self.phase = None;
        let publishers = self.publishers.iter_mut();
        let counts = publishers.map(|publisher| publisher.departures.drain(..).len() as u64);
        counts.sum()
    }

    /// Every subscriber gets each message, unless they have a shard each.
    pub fn undelivered(&self) -> u64 {
        let (subscribers, shards) = (self.subscribers.len() as u64, self.traffic.shards);
        let copies = |sent: u64| sent / shards * subscribers + (sent % shards).min(subscribers);
        let owed: u64 = self.publishers.iter().map(|it| copies(it.sent)).sum();
        owed.saturating_sub(self.delivered)
    }

    pub fn unconfirmed(&self) -> u64 {
        let confirmed = self.publishers.iter().map(|publisher| publisher.confirmed);
        match self.traffic.mode {
            Mode::Persistent => self.sent - confirmed.sum::<u64>(),
            Mode::NonPersistent | Mode::NonDurable => 0,
        }
    }

    pub fn has_more_to_send(&self, now: Instant) -> bool {
        let mut publishers = self.publishers.iter();
        publishers.any(|publisher| self.next_departure(publisher, now).is_some())
    }

    /// Appends all that the publisher may send now.
    pub fn send(&mut self, index: usize, now: Instant, out: &mut Vec<u8>) {
        while let Some(publisher) = self.publishers.get(index)
            && self.has_room(publisher)
            && let Some(departure) = self.next_departure(publisher, now)
            && departure <= now
        {
            let publisher = &mut self.publishers[index];
            let envelope = &publisher.envelopes[(publisher.sent % self.traffic.shards) as usize];
            let label = Label {
                publisher: index as u32,
                sequence: publisher.sent,
            };
            let start = out.len();
            out.extend_from_slice(&envelope.head);
            publisher.dialect.number(&mut out[start..], publisher.sent);
            self.bodies.write(label, out);
            out.extend_from_slice(envelope.tail);
            publisher.departures.push(departure);
            publisher.sent += 1;
            self.sent += 1;
        }
    }

    pub fn confirm(&mut self, index: usize, now: Instant) -> Result<()> {
        let publisher = &mut self.publishers[index];
        if publisher.confirmed == publisher.sent {
            return Err("more messages were confirmed than sent".into());
        }
        if self.traffic.timed == Timed::Confirmation {
            let latency = publisher.latency(publisher.confirmed, now);
            self.latencies.extend(latency);
        }
        publisher.confirmed += 1;
        Ok(())
    }

    pub fn deliver(&mut self, body: &[u8], order: &mut Order, now: Instant) -> Result<()> {
        let label = self.bodies.check(body)?;
        let publisher = self.publishers.get(label.publisher as usize);
        order.check(label, publisher.map_or(0, |publisher| publisher.sent))?;
        if self.traffic.timed == Timed::Delivery {
            let latency = publisher.and_then(|it| it.latency(label.sequence, now));
            self.latencies.extend(latency);
        }
        self.delivered += 1;
        Ok(())
    }

    /// At a fixed rate there always is: a stalled broker must not hold back the arrivals.
    fn has_room(&self, publisher: &Publisher) -> bool {
        match (self.phase.map(|phase| phase.pace), self.traffic.mode) {
            (Some(Pace::InFlight(window)), Mode::Persistent) => {
                publisher.sent - publisher.confirmed < window
                    && self.undelivered() < MAX_UNDELIVERED
            }
            (Some(Pace::InFlight(window)), _) => self.undelivered() < window,
            (Some(Pace::PerSecond(_)) | None, _) => true,
        }
    }

    /// `None` once the publisher has sent all of this phase's messages.
    fn next_departure(&self, publisher: &Publisher, now: Instant) -> Option<Instant> {
        let Phase { start, pace, until } = self.phase.as_ref()?;
        let count = publisher.departures.len() as u32;
        let departure = pace.interval().map_or(now, |gap| *start + gap * count);
        (count < until.messages && departure < *start + until.time).then_some(departure)
    }
}
