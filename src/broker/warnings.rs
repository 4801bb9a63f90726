//! Warnings that clients can provoke, at a rate that cannot flood the log.

use crate::time::{Moment, Now};
use std::fmt::Arguments;
use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: usize = 50;

/// The warnings of one kind.
#[derive(Default)]
pub struct Warnings {
    period_start: Moment,
    in_period: usize,
}

impl Warnings {
    pub fn log(&mut self, subject: &str, warning: Arguments<'_>, now: Now) {
        if now.mono.since(self.period_start) >= PERIOD {
            (self.period_start, self.in_period) = (now.mono, 0);
        }
        self.in_period += 1;
        if self.in_period <= LINES_PER_PERIOD {
            log::warn!("{warning}");
        } else if self.in_period == LINES_PER_PERIOD + 1 {
            log::warn!("leaving out further warnings about {subject} for up to {PERIOD:?}");
        }
    }
}
