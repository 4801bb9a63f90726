//! What ActiveMQ's scheduling properties ask for.

use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, Local};
use croner::Cron;

use crate::broker::{Refusal, RefusalKind};
use crate::message::{Properties, Timestamp, Value};

/// This starts the names of all of them.
pub const PREFIX: &str = "AMQ_SCHEDULED_";
pub const DELAY: &str = "AMQ_SCHEDULED_DELAY";
pub const PERIOD: &str = "AMQ_SCHEDULED_PERIOD";
pub const REPEAT: &str = "AMQ_SCHEDULED_REPEAT";
pub const CRON: &str = "AMQ_SCHEDULED_CRON";
/// It is on each message of a job, and names the job for cancelling.
pub const JOB_ID: &str = "scheduledJobId";

const MAX_CRON_BYTES: usize = 256;
/// Without a period, all repeats come at once.
const MAX_REPEATS_AT_ONCE: i64 = 1000;

#[derive(Default)]
pub struct Terms {
    pub delay: Duration,
    pub period: Duration,
    /// How many more times it is published. Below 0 it goes on until it is cancelled.
    pub repeat: i64,
    pub cron: Option<Cron>,
}

impl Terms {
    pub fn of(properties: Properties<'_>) -> Result<Self, Refusal> {
        let mut terms = Self::default();
        for (name, value) in properties
            .iter()
            .filter(|(name, value)| name.starts_with(PREFIX) && *value != Value::Null)
        {
            let text = value.to_string();
            let (text, invalid) = (text.trim(), |expected: &str| {
                RefusalKind::Invalid.because(format!("{name} has to be {expected}"))
            });
            let millis = || {
                text.parse()
                    .map(Duration::from_millis)
                    .map_err(|_| invalid("a whole number of milliseconds, 0 or more"))
            };
            match name {
                _ if text.is_empty() => {}
                DELAY => terms.delay = millis()?,
                PERIOD => terms.period = millis()?,
                REPEAT => terms.repeat = text.parse().map_err(|_| invalid("a whole number"))?,
                CRON if text.len() > MAX_CRON_BYTES => {
                    return Err(invalid(&format!("at most {MAX_CRON_BYTES} bytes long")));
                }
                CRON => {
                    terms.cron = Some(
                        Cron::from_str(text)
                            .map_err(|cause| invalid(&format!("a cron expression: {cause}")))?,
                    )
                }
                _ => {}
            }
        }
        if terms.period.is_zero() && !(0..=MAX_REPEATS_AT_ONCE).contains(&terms.repeat) {
            return Err(RefusalKind::Invalid.because(format!(
                "without {PERIOD}, {REPEAT} has to be from 0 to {MAX_REPEATS_AT_ONCE}"
            )));
        }
        if terms.cron.is_some() && terms.repeat < 0 {
            return Err(
                RefusalKind::Invalid.because(format!("with {CRON}, {REPEAT} has to be 0 or more"))
            );
        }
        Ok(terms)
    }

    /// When a message that is sent now is first due. `None` if it is published at once, and only
    /// once.
    pub fn first_due(&self, now: Timestamp) -> Result<Option<Timestamp>, Refusal> {
        if self.cron.is_some() {
            return self.next_by_cron(now).map(Some).ok_or_else(|| {
                RefusalKind::Invalid.because(format!("the time that {CRON} names never comes"))
            });
        }
        Ok((!self.delay.is_zero() || self.repeat != 0).then(|| now.after(self.delay)))
    }

    /// Cron goes by the broker's time zone.
    pub fn next_by_cron(&self, after: Timestamp) -> Option<Timestamp> {
        let after =
            DateTime::from_timestamp((after.0 / 1000).try_into().ok()?, 0)?.with_timezone(&Local);
        let next = self
            .cron
            .as_ref()?
            .find_next_occurrence(&after, false)
            .ok()?;
        next.timestamp_millis().try_into().ok().map(Timestamp)
    }
}
