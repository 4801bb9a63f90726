//! How a workload describes its messages and their pace, and what it gets back.

use std::time::Duration;

use restante::message::Timestamp;

const MAX_PREFETCH: usize = 1000;
/// NATS drops a client for which much more than this is buffered.
const MAX_PREFETCH_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Each publish is confirmed, and durable subscribers ack each message.
    Persistent,
    /// No publish is confirmed, and durable subscribers ack each message.
    NonPersistent,
    /// Nothing is confirmed, durable or acknowledged.
    NonDurable,
}

/// What ends the latency that starts with a publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timed {
    Confirmation,
    Delivery,
}

#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub size: usize,
    pub mode: Mode,
    pub timed: Timed,
    /// Messages go to the shards in turn. If there are several, a subscriber selects one.
    pub shards: u64,
    /// STOMP only.
    pub expires: Option<Timestamp>,
}

impl Traffic {
    pub const USUAL: Self = Self {
        size: 1024,
        mode: Mode::Persistent,
        timed: Timed::Confirmation,
        shards: 1,
        expires: None,
    };

    pub fn timed_to_delivery(mode: Mode) -> Self {
        Self {
            mode,
            timed: Timed::Delivery,
            ..Self::USUAL
        }
    }

    /// How many unacknowledged messages a subscriber may hold.
    pub fn prefetch(self) -> usize {
        MAX_PREFETCH.min(MAX_PREFETCH_BYTES / self.size)
    }

    pub(super) fn shard(self, shard: u64) -> Option<u64> {
        (self.shards > 1).then_some(shard)
    }
}

/// Of each publisher.
#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// This many await their confirmation or, if there is to be none, their delivery.
    InFlight(u64),
    /// On a schedule that ignores the broker. Latency counts from when a message was due.
    PerSecond(u32),
}

impl Pace {
    pub(super) fn interval(self) -> Option<Duration> {
        match self {
            Self::InFlight(_) => None,
            Self::PerSecond(rate) => Some(Duration::from_secs(1) / rate),
        }
    }
}

/// A publisher stops at whichever comes first.
#[derive(Clone, Copy, Debug)]
pub struct Until {
    pub time: Duration,
    pub messages: u32,
}

impl Until {
    pub fn time(time: Duration) -> Self {
        let messages = u32::MAX;
        Self { time, messages }
    }

    pub fn messages(messages: u32) -> Self {
        let time = Duration::from_secs(u32::MAX.into());
        Self { time, messages }
    }
}

#[derive(Default)]
pub struct Work {
    pub elapsed: Duration,
    pub messages: u64,
    pub bytes_published: u64,
    pub latencies: Vec<Duration>,
}

impl Work {
    pub fn lasting(elapsed: Duration) -> Self {
        Self {
            elapsed,
            ..Self::default()
        }
    }

    pub fn absorb(&mut self, mut other: Self) {
        self.elapsed += other.elapsed;
        self.messages += other.messages;
        self.bytes_published += other.bytes_published;
        self.latencies.append(&mut other.latencies);
    }
}
