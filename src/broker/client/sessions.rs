//! The requests of a protocol whose sessions outlast their connections, and that has last values.

use std::time::Duration;

use super::Client;
use crate::broker::Refusal;
use crate::broker::publish::last_values::{LastValue, LastValueSearch};
use crate::broker::sessions::{self, OpenedSession, Will};
use crate::budget::Progress;

use crate::store::Store;

impl Client<'_> {
    /// Resumes the session of the connection's client ID, or starts one. It outlasts the connection
    /// by `expiry`, or for `None` for ever.
    pub fn open_session(
        &mut self,
        is_clean: bool,
        expiry: Option<Duration>,
    ) -> Result<OpenedSession, Refusal> {
        let before = self.broker.core.store.revision();
        let opened = sessions::open(&mut self.broker.core, self.state.id, is_clean, expiry);
        if self.broker.core.store.revision() != before
            || opened.as_ref().is_ok_and(|it| it.is_stored)
        {
            self.await_flush();
        }
        self.audited(opened)
    }

    pub fn set_session_expiry(&mut self, expiry: Option<Duration>) {
        sessions::set_expiry(&mut self.broker.core, self.state.id, expiry);
    }

    pub fn set_will(&mut self, will: Option<Will>) -> Result<(), Refusal> {
        let outcome = sessions::set_will(&mut self.broker.core, self.state.id, will);
        self.audited(outcome)
    }

    /// Makes the session one of those that keep the global subscription of this name alive.
    pub fn join_group(&mut self, name: &str, options: &[u8]) -> Result<(), Refusal> {
        self.durably(|broker, id| sessions::join_group(&mut broker.core, id, name, options))
    }

    pub fn leave_group(&mut self, name: &str) -> Result<(), Refusal> {
        self.durably(|broker, id| sessions::leave_group(&mut broker.core, id, name))
    }

    /// Keeps a note with the session or, for `None`, removes it.
    pub fn set_note(&mut self, name: &str, value: Option<&[u8]>) {
        self.durably(|broker, id| sessions::write_note(&mut broker.core, id, name, value));
    }

    /// The requests that `make` makes survive a crash together or not at all.
    pub fn together<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        let made = Store::atomically(&mut Grouped(self), |grouped| make(grouped.0));
        self.await_flush();
        made
    }

    /// It will find the last values that exist now. The caller has a consumer on the pattern.
    pub fn search_last_values(&self, pattern: &str) -> LastValueSearch {
        LastValueSearch::new(&self.broker.core, pattern)
    }

    /// Shows at most one value. What is shown is durable before the client hears of it.
    pub fn next_last_value(
        &mut self,
        search: &mut LastValueSearch,
        show: impl FnOnce(LastValue<'_>),
    ) -> Progress {
        let mut is_shown = false;
        let progress = search.step(&mut self.broker.core, |value| {
            is_shown = true;
            show(value);
        });
        if is_shown {
            self.await_flush();
        }
        progress
    }
}

/// Gives the store to an atomic group, and to no protocol.
struct Grouped<'a, 'b>(&'a mut Client<'b>);

impl AsMut<Store> for Grouped<'_, '_> {
    fn as_mut(&mut self) -> &mut Store {
        &mut self.0.broker.core.store
    }
}
