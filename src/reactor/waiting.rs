//! Waiting for sockets, asleep or awake. Waking up takes longer than handling a message.

use std::io::{self, ErrorKind};
use std::thread;
use std::time::{Duration, Instant};

use mio::{Events, Poll};

use crate::config::BusyPoll;

/// A few times what it costs to fall asleep and be woken.
const BRIEF: Duration = Duration::from_micros(100);
/// The loop stays awake while at most this many of its last sixteen waits were long.
const MAX_LONG_WAITS: u32 = 2;

pub(super) struct Waiting {
    policy: BusyPoll,
    /// A bit for each of the last waits, set if it was more than brief.
    long_waits: u16,
}

impl Waiting {
    pub fn new(policy: BusyPoll) -> Self {
        let long_waits = u16::MAX;
        Self { policy, long_waits }
    }

    /// Returns the time when there are events, or `timeout` has passed.
    pub fn wait(
        &mut self,
        poll: &mut Poll,
        events: &mut Events,
        timeout: Option<Duration>,
    ) -> io::Result<Instant> {
        if timeout == Some(Duration::ZERO) {
            return poll_once(poll, events, timeout);
        }
        let awake = self.time_awake().min(timeout.unwrap_or(Duration::MAX));
        let start = Instant::now();
        let mut now = start;
        events.clear();
        while events.is_empty() && now - start < awake {
            // The client that is waited for may need this very core.
            thread::yield_now();
            now = poll_once(poll, events, Some(Duration::ZERO))?;
        }
        if events.is_empty() {
            let rest = timeout.map(|timeout| timeout.saturating_sub(now - start));
            now = poll_once(poll, events, rest)?;
        }
        self.note(now - start);
        Ok(now)
    }

    fn time_awake(&self) -> Duration {
        match self.policy {
            BusyPoll::Always => Duration::MAX,
            BusyPoll::Auto if self.long_waits.count_ones() <= MAX_LONG_WAITS => BRIEF,
            BusyPoll::Auto | BusyPoll::Never => Duration::ZERO,
        }
    }

    fn note(&mut self, waited: Duration) {
        self.long_waits = self.long_waits << 1 | u16::from(waited >= BRIEF);
    }
}

fn poll_once(
    poll: &mut Poll,
    events: &mut Events,
    timeout: Option<Duration>,
) -> io::Result<Instant> {
    match poll.poll(events, timeout) {
        Err(error) if error.kind() != ErrorKind::Interrupted => Err(error),
        _ => Ok(Instant::now()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time_awake_after(policy: BusyPoll, pattern: &[Duration]) -> Duration {
        let mut waiting = Waiting::new(policy);
        for waited in pattern.iter().cycle().take(32) {
            waiting.note(*waited);
        }
        waiting.time_awake()
    }

    #[test]
    fn by_default_it_stays_awake_only_while_nearly_every_wait_is_brief() {
        let (short, long) = (BRIEF / 2, BRIEF * 2);
        assert_eq!(time_awake_after(BusyPoll::Auto, &[short]), BRIEF);
        assert!(time_awake_after(BusyPoll::Auto, &[short, long]).is_zero());
        assert!(time_awake_after(BusyPoll::Auto, &[]).is_zero());
        assert!(time_awake_after(BusyPoll::Never, &[short]).is_zero());
    }

    #[test]
    fn a_poll_that_never_sleeps_still_ends_at_its_timeout() {
        let (mut poll, mut events) = (Poll::new().unwrap(), Events::with_capacity(1));
        let (start, timeout) = (Instant::now(), Duration::from_millis(2));
        let end = Waiting::new(BusyPoll::Always).wait(&mut poll, &mut events, Some(timeout));
        assert!(end.unwrap() >= start + timeout);
    }
}
