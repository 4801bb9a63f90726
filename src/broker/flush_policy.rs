//! Decides what has to wait for a flush, and when one is due.

use std::time::Duration;

use crate::config::SyncPolicy;
use crate::store::{Revision, Store};
use crate::time::Moment;

/// What nobody waits for is still on the disk within this time.
const LONGEST_UNFLUSHED: Duration = Duration::from_secs(1);
/// A flush that takes this long is reported.
const STALL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
struct RunningFlush {
    started: Moment,
    /// When the oldest change that it covers was made.
    dirty_since: Moment,
}

pub struct FlushPolicy {
    sync: SyncPolicy,
    /// The highest revision that any output waits for.
    awaited: Revision,
    /// Since when the store has had changes that no flush covers.
    dirty_since: Option<Moment>,
    running: Option<RunningFlush>,
    /// A change has been unflushed for longer than `sync` allows, so answers wait for the drive.
    is_overdue: bool,
    is_stall_logged: bool,
}

impl FlushPolicy {
    pub fn new(sync: SyncPolicy) -> Self {
        Self {
            sync,
            awaited: Revision::default(),
            dirty_since: None,
            running: None,
            is_overdue: false,
            is_stall_logged: false,
        }
    }

    /// The fence for output that confirms `revision`. Asking for it brings the flush about.
    pub fn fence(&mut self, revision: Revision, store: &Store) -> Revision {
        match self.sync {
            SyncPolicy::Every(_) if !self.is_overdue && !store.is_out_of_room() => {
                Revision::default()
            }
            _ => self.strict_fence(revision),
        }
    }

    /// A fence that holds whatever `sync` says.
    pub fn strict_fence(&mut self, revision: Revision) -> Revision {
        self.awaited = self.awaited.max(revision);
        revision
    }

    /// When the next flush is due.
    pub fn deadline(&self, store: &Store) -> Moment {
        if store.is_flushing() || store.is_out_of_room() {
            return Moment::NEVER;
        }
        if self.awaited > store.durable_revision() || store.wants_flush() {
            return Moment::ORIGIN;
        }
        let interval = match self.sync {
            SyncPolicy::Always => LONGEST_UNFLUSHED,
            SyncPolicy::Every(interval) => interval.min(LONGEST_UNFLUSHED),
        };
        // A tenth of the interval is left for the flush itself.
        self.dirty_since
            .map_or(Moment::NEVER, |since| since.after(interval * 9 / 10))
    }

    /// A flush has started that covers every change so far.
    pub fn note_start(&mut self, now: Moment) {
        self.running = Some(RunningFlush {
            started: now,
            dirty_since: self.dirty_since.take().unwrap_or(now),
        });
    }

    /// Catches up with the store's changes, and with the flushes that have ended or that the store
    /// has started itself.
    pub fn observe(&mut self, store: &Store, now: Moment) {
        self.running = store.is_flushing().then(|| {
            self.running.unwrap_or(RunningFlush {
                started: now,
                dirty_since: self.dirty_since.unwrap_or(now),
            })
        });
        self.dirty_since = store.is_dirty().then(|| self.dirty_since.unwrap_or(now));
        let oldest = self.running.map(|it| it.dirty_since).or(self.dirty_since);
        self.is_overdue = match (self.sync, oldest) {
            (SyncPolicy::Every(interval), Some(oldest)) => now.since(oldest) >= interval,
            _ => false,
        };
    }

    /// Says how long the flush under way has taken, if that is too long.
    pub fn stall(&self, now: Moment) -> Option<String> {
        let time = now.since(self.running?.started);
        (time >= STALL).then(|| format!("the drive has been flushing for {} s", time.as_secs()))
    }

    /// Logs each stall once.
    pub fn log_stall(&mut self, now: Moment) {
        let stall = self.stall(now);
        let was_logged = std::mem::replace(&mut self.is_stall_logged, stall.is_some());
        if let Some(stall) = stall.filter(|_| !was_logged) {
            log::warn!("{stall}");
        }
    }
}
