//! Warnings that clients can provoke, at a rate that cannot flood the log.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: usize = 50;

pub(super) struct Complaints {
    period_start: Instant,
    in_period: usize,
}

impl Complaints {
    pub fn new() -> Self {
        Self {
            period_start: Instant::now(),
            in_period: 0,
        }
    }

    pub fn about(&mut self, peer: SocketAddr, complaint: impl Display) {
        if self.period_start.elapsed() > PERIOD {
            *self = Self::new();
        }
        self.in_period += 1;
        if self.in_period <= LINES_PER_PERIOD {
            log::warn!("closing the connection from {peer}: {complaint}");
        } else if self.in_period == LINES_PER_PERIOD + 1 {
            log::warn!("leaving out further warnings about connections for up to {PERIOD:?}");
        }
    }
}
