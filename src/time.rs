//! The two clocks. Timers run on the monotonic one. The wall clock, which an operator or NTP may
//! step, is only for expiry, delivery times and display.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::message::Timestamp;

/// The clocks may disagree by this much before the wall clock counts as stepped.
const STEP_THRESHOLD: Duration = Duration::from_millis(250);
/// Times from before the oldest step that is remembered count as times from before the start.
const MAX_STEPS_REMEMBERED: usize = 64;

/// A reading of the monotonic clock, in microseconds. It means nothing after a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    /// No reading is earlier, so as a deadline it is always due.
    pub const ORIGIN: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub fn after(self, duration: Duration) -> Self {
        let micros = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(micros))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// Both clocks, read together at the start of a turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    pub mono: Moment,
    pub wall: Timestamp,
}

impl Now {
    /// The first reading of a run that starts at this wall time.
    pub const fn starting_at(wall: Timestamp) -> Self {
        Self {
            mono: Moment::ORIGIN,
            wall,
        }
    }

    /// Both clocks after this much time has passed without a step.
    pub fn after(self, duration: Duration) -> Self {
        Self {
            mono: self.mono.after(duration),
            wall: self.wall.after(duration),
        }
    }

    /// When the wall clock will show `time`, unless it is stepped first.
    pub fn moment_of(self, time: Timestamp) -> Moment {
        match time {
            Timestamp::NEVER => Moment::NEVER,
            time => self.mono.after(time.since(self.wall)),
        }
    }
}

/// The system's clocks. Only the server reads them; everything below it is passed a [`Now`].
#[derive(Clone, Copy)]
pub struct SystemClock {
    origin: Instant,
}

impl SystemClock {
    pub fn start() -> Self {
        Self {
            origin: Instant::now(),
        }
    }

    pub fn instant_of(self, moment: Moment) -> Option<Instant> {
        self.origin
            .checked_add(Duration::from_micros(moment.0))
            .filter(|_| moment != Moment::NEVER)
    }

    pub fn now(self) -> Now {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
        Now {
            mono: Moment::ORIGIN.after(self.origin.elapsed()),
            wall: Timestamp(0).after(since_epoch.unwrap_or_default()),
        }
    }
}

/// Remembers the wall clock's steps, so that a rule about elapsed time can be applied to a stored
/// wall time without counting a step as time that has passed.
pub struct ClockHistory {
    /// The first reading of the run, and the first after each step. It is never empty.
    periods: VecDeque<Now>,
}

impl ClockHistory {
    pub fn new(start: Now) -> Self {
        Self {
            periods: [start].into(),
        }
    }

    /// Takes note of a reading, and returns whether the wall clock was stepped since the last one.
    pub fn observe(&mut self, now: Now) -> bool {
        let current = self.periods[self.periods.len() - 1];
        let expected = current.wall.after(now.mono.since(current.mono));
        let was_stepped = now.wall.since(expected).max(expected.since(now.wall)) > STEP_THRESHOLD;
        if was_stepped {
            if self.periods.len() > MAX_STEPS_REMEMBERED {
                self.periods.pop_front();
            }
            self.periods.push_back(now);
        }
        was_stepped
    }

    /// How long ago the wall clock showed `time`. Where steps leave that in doubt, the answer is
    /// the shortest, so that nothing is removed too early.
    pub fn age(&self, time: Timestamp, now: Now) -> Duration {
        let mut end = now.mono;
        for start in self.periods.iter().rev() {
            let offset = time.since(start.wall);
            let has_begun = start.wall.since(time) <= STEP_THRESHOLD;
            if has_begun && offset <= end.since(start.mono) + STEP_THRESHOLD {
                return now.mono.since(start.mono.after(offset)) + start.wall.since(time);
            }
            end = start.mono;
        }
        // The time is from an earlier run. Of the first and the present reading, the one that makes
        // it younger counts, but it is at least as old as this run.
        let first = self.periods[0];
        let running_for = now.mono.since(first.mono);
        let by_first_reading = first.wall.since(time) + running_for;
        by_first_reading.min(now.wall.since(time)).max(running_for)
    }

    /// When `allowance` will have elapsed since the wall clock showed `since`.
    pub fn deadline(&self, since: Timestamp, allowance: Duration, now: Now) -> Moment {
        let left = allowance.saturating_sub(self.age(since, now));
        now.mono.after(left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);
    const MINUTE: Duration = Duration::from_secs(60);
    const START: Now = Now::starting_at(Timestamp(1_800_000_000_000));

    fn stepped(now: Now, days: i64) -> Now {
        let wall = Timestamp(now.wall.0.saturating_add_signed(days * 86_400_000));
        Now { wall, ..now }
    }

    #[test]
    fn a_step_in_either_direction_adds_nothing_to_an_age() {
        for days in [30, -30] {
            let mut history = ClockHistory::new(START);
            let before = START.after(MINUTE);
            assert!(!history.observe(before));
            let during = stepped(before.after(MINUTE), days);
            assert!(history.observe(during));
            assert_eq!(history.age(before.wall, during), MINUTE);

            let after = stepped(during.after(MINUTE), -days);
            assert!(history.observe(after));
            assert_eq!(history.age(before.wall, after), 2 * MINUTE);
            assert_eq!(history.age(during.wall, after), MINUTE);
        }
    }

    #[test]
    fn a_time_from_an_earlier_run_is_as_old_as_both_readings_agree() {
        let stored = START.wall;
        let restart = Now::starting_at(stored.after(DAY));
        let mut history = ClockHistory::new(restart);
        let ahead = stepped(restart.after(MINUTE), 30);
        history.observe(ahead);
        assert_eq!(history.age(stored, ahead), DAY + MINUTE);

        let mut history = ClockHistory::new(stepped(restart, 30));
        let corrected = restart.after(MINUTE);
        history.observe(corrected);
        assert_eq!(history.age(stored, corrected), DAY + MINUTE);
    }

    #[test]
    fn a_time_in_the_future_is_as_old_as_the_run() {
        let history = ClockHistory::new(START);
        let stored = START.wall.after(365 * DAY);
        assert_eq!(history.age(stored, START.after(MINUTE)), MINUTE);
    }
}
