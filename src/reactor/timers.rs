//! Heartbeats and time limits, on the monotonic clock.
//!
//! A connection has at most one timer. Traffic only moves the times it is worked out from, and a
//! timer that fires early is set again, so busy connections cost the timers nothing.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::connection::{Connection, Queueing};
use super::{Ending, Handler, Intake, Reactor, SocketId};

const TIMERS_PER_TURN: usize = 256;
const SHORTEST_BEAT: Duration = Duration::from_millis(10);
/// A deadline that we notice this late has passed while our own loop stood still.
const STALL: Duration = Duration::from_secs(1);
/// How far a deadline moves when missing it was not the peer's doing.
const GRACE: Duration = Duration::from_secs(5);

pub(super) fn arm<T>(timers: &mut BTreeSet<(Instant, SocketId)>, connection: &mut Connection<T>) {
    let times = [
        connection.controls.deadline,
        connection.controls.wake_at,
        connection.silence_due(),
        connection.beat_due(),
    ];
    let due = times.into_iter().flatten().min();
    if let (Some(armed), Some(due)) = (connection.timer, due)
        && armed <= due
    {
        return;
    }
    if let Some(armed) = std::mem::replace(&mut connection.timer, due) {
        timers.remove(&(armed, connection.id));
    }
    timers.extend(due.map(|due| (due, connection.id)));
}

impl<T> Reactor<T> {
    pub(super) fn run_timers(&mut self, handler: &mut impl Handler<T>) {
        for _ in 0..TIMERS_PER_TURN {
            let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= self.now) else {
                break;
            };
            self.timers.pop_first();
            let connection = &mut self.connections[id.key()];
            connection.timer = None;
            match connection.check_time_limits(self.now) {
                Some(ending) if connection.is_open() => self.end(id, ending, handler),
                Some(_) => self.remove(id),
                None => {
                    connection.beat_if_due(self.now);
                    connection.inbound.needs_offer |= connection
                        .controls
                        .wake_at
                        .take_if(|at| *at <= self.now)
                        .is_some();
                    self.refresh(id);
                }
            }
        }
    }
}

impl<T> Connection<T> {
    /// Whether it is our doing that nothing has been read lately.
    pub(super) fn is_kept_waiting(&self) -> bool {
        self.controls.intake != Intake::Open
            || self.inbound.place != Queueing::Nowhere
            || !self.is_paused() && self.transport.has_unread_input()
    }

    fn silence_due(&self) -> Option<Instant> {
        let allowed = self.controls.keep_alive.drop_after?;
        self.inbound.last_heard.checked_add(allowed)
    }

    fn beat_due(&self) -> Option<Instant> {
        let interval = self.controls.keep_alive.send_after?.max(SHORTEST_BEAT);
        self.outbound.last_spoke.checked_add(interval)
    }

    fn check_time_limits(&mut self, now: Instant) -> Option<Ending> {
        if let Some(deadline) = self.controls.deadline.filter(|&deadline| deadline <= now) {
            let is_owners_move = self.is_open() && self.controls.intake != Intake::Open;
            if !is_owners_move && now - deadline < STALL {
                return Some(Ending::Overdue);
            }
            self.controls.deadline = Some(now + GRACE);
        }
        if self.silence_due().is_some_and(|due| due <= now) {
            if !self.is_paused() && !self.is_kept_waiting() {
                return Some(Ending::Silent);
            }
            self.inbound.last_heard = now;
        }
        None
    }

    fn beat_if_due(&mut self, now: Instant) {
        if self.beat_due().is_some_and(|due| due <= now) {
            self.outbound.last_spoke = now;
            if !self.has_sendable_output() && !self.controls.output.closing {
                self.controls
                    .output
                    .append_released(self.controls.keep_alive.beat);
            }
        }
    }
}
