//! Destinations, subscriptions, dispatch and transactions: what is owed, and what settles it.
//!
//! A protocol makes its requests through a [`Client`]. A request changes the state and returns at
//! once; it never sends anything. Deliveries and other events leave in [`Broker::turn`].
//!
//! Each kind of state has one owner, which is a type with private fields. A rule that spans several
//! owners is a function over the `Core` that holds them.

mod advisories;
mod audit;
mod authenticator;
mod client;
mod connections;
mod consume;
mod core;
mod destinations;
mod events;
mod flush_policy;
mod health;
mod identity;
mod limits;
mod links;
mod logins;
pub mod operator;
mod publish;
mod refusal;
mod requests;
mod sending;
mod sessions;
mod shares;
mod startup;
mod subscriptions;
mod transaction;
mod turn;
mod upkeep;
mod warnings;

pub use advisories::{ADVISORY_PREFIX, Advisory, WatchId};
pub use client::{Client, ClientState};
pub use consume::MISSED_PROPERTY;
pub use events::{Delivery, Event, EventSink};
pub use health::Problem;
pub use identity::ClientDigest;
pub use links::{ENVELOPES, Link, LinkId, LinkState};
pub use logins::TAKEN_OVER;
pub use publish::dead_letters;
pub use publish::last_values::{LastValueSearch, RETAIN_PROPERTY};
pub use publish::schedule::terms::DELAY as DELAY_PROPERTY;
pub use refusal::{Refusal, RefusalKind};
pub use requests::*;
pub use sessions::{OpenedSession, Will};
pub use turn::Network;
pub use warnings::Warnings;

use crate::config::Config;
use crate::store::Store;

pub struct Broker {
    core: core::Core,
    logins: logins::Logins,
    transactions: transaction::Transactions,
    blocked: sending::BlockedSends,
    upkeep: upkeep::Upkeep,
}

impl Broker {
    pub fn config(&self) -> &Config {
        &self.core.config
    }

    pub fn store(&self) -> &Store {
        &self.core.store
    }

    /// How many sends have been refused since the start.
    pub fn refused_sends(&self) -> u64 {
        self.core.unstored.refused()
    }

    /// It rises with every change to what the broker holds, or has counted.
    pub fn activity(&self) -> u64 {
        self.core.store.revision().0
    }

    /// Whether the links stay closed, because the store was restored from a backup.
    pub fn are_links_held(&self) -> bool {
        self.core.links.are_held()
    }

    /// In the order of their ids.
    pub fn links(&self) -> &[Link] {
        self.core.links.all()
    }

    /// Panics if two owners disagree. It reads the whole state, so it is for tests, which call it
    /// after every turn. `docs/architecture.md` lists the invariants.
    pub fn check_invariants(&self) {
        let core = &self.core;
        core.store.check_invariants();
        core.destinations.check_invariants(&core.store);
        core.subscriptions.check_invariants(&core.store);
        core.consumers.check_invariants(
            &core.store,
            &core.connections,
            self.transactions.acknowledged(),
        );
    }
}
