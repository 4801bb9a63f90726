//! Warnings that clients can provoke, at a rate that cannot flood the log.

use std::fmt::Arguments;
use std::time::Duration;

use crate::message::Timestamp;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: usize = 50;

/// The warnings of one kind.
#[derive(Default)]
pub struct Warnings {
    period_start: Timestamp,
    in_period: usize,
}

impl Warnings {
    pub fn log(&mut self, subject: &str, warning: Arguments<'_>, now: Timestamp) {
        if !(self.period_start..self.period_start.after(PERIOD)).contains(&now) {
            (self.period_start, self.in_period) = (now, 0);
        }
        self.in_period += 1;
        if self.in_period <= LINES_PER_PERIOD {
            log::warn!("{warning}");
        } else if self.in_period == LINES_PER_PERIOD + 1 {
            log::warn!("leaving out further warnings about {subject} for up to {PERIOD:?}");
        }
    }
}
