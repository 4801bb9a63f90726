//! What the log says of one subscription and one copy of a message.

use super::State;
use crate::store::{Cause, Change};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Finding {
    Nothing,
    Settled(Cause),
    /// The lane let go of the copy, for all that were still owed it.
    Removed(Cause),
    /// It was defined as owed nothing this early, with no sign of having settled the copy.
    StartsLater,
}

pub struct Evidence {
    pub is_admitted: bool,
    /// The subscription is known to be older than the copy.
    is_older: bool,
    finding: Finding,
    /// How often the copy was delivered and came back.
    pub returns: u32,
}

impl Evidence {
    pub fn new(is_admitted: bool, is_older: bool) -> Self {
        Self {
            is_admitted,
            is_older,
            finding: Finding::Nothing,
            returns: 0,
        }
    }

    pub fn note_change(&mut self, change: Change) {
        match change {
            Change::Settled(cause) => self.finding = Finding::Settled(cause),
            Change::Revived => *self = Self::new(self.is_admitted, true),
            Change::Returned { seen: true } | Change::Interrupted => self.returns += 1,
            Change::Returned { seen: false } | Change::Dispatched => {}
        }
    }

    pub fn note_removal(&mut self, cause: Cause) {
        if self.finding == Finding::Nothing {
            self.finding = Finding::Removed(cause);
        }
    }

    pub fn note_later_start(&mut self) {
        if !self.is_older && !matches!(self.finding, Finding::Settled(_)) {
            self.finding = Finding::StartsLater;
        }
    }

    /// For a copy that is not owed. A cursor that `has_passed` it may have settled it itself.
    pub fn verdict(
        &self,
        has_whole_history: bool,
        has_passed: bool,
        is_due: bool,
    ) -> (State, Option<Cause>) {
        let because = |cause| match cause {
            Cause::Filtered => (State::FilteredOut, None),
            Cause::Expired => (State::Expired, None),
            cause => (State::Settled, Some(cause)),
        };
        match self.finding {
            Finding::Settled(cause) => because(cause),
            Finding::StartsLater if has_whole_history => (State::NotSubscribed, None),
            Finding::StartsLater => (State::Unknown, None),
            _ if !self.is_admitted => (State::FilteredOut, None),
            Finding::Removed(cause) if has_whole_history || !has_passed => because(cause),
            _ if is_due => (State::SettledOrExpired, None),
            _ => (State::Settled, None),
        }
    }
}
