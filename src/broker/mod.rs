//! Destinations, subscriptions, dispatch and transactions: what is owed, and what settles it.
//!
//! A request changes the state and returns at once; it never sends anything. Deliveries and other
//! events leave in [`Broker::dispatch`]. The time is always an argument.

mod connections;
mod consume;
mod destinations;
mod durables;
mod events;
mod limits;
mod links;
mod logins;
pub mod operator;
mod publish;
mod refusal;
mod requests;
mod startup;
mod transaction;
mod turn;
mod upkeep;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use consume::MISSED_PROPERTY;
pub use events::{Delivery, Event, Outlet};
pub use links::{ENVELOPES, Link, LinkId, LinkState};
pub use publish::dead_letters;
pub use refusal::{Refusal, RefusalKind};
pub use requests::*;
pub use warnings::Warnings;

use crate::auth::Users;
use crate::config::Config;
use crate::store::catalog::DurableName;
use crate::store::{Store, SubscriptionId};
use crate::time::ClockHistory;

pub struct Broker {
    config: Config,
    store: Store,
    users: Users,
    logins: logins::Logins,
    connections: connections::Connections,
    destinations: destinations::Destinations,
    durables: BTreeMap<DurableName, SubscriptionId>,
    /// The durables whose topic is a pattern or a composite, and so may cover topics yet to come.
    open_ended_durables: BTreeSet<SubscriptionId>,
    /// For the subscriptions that are not owed every message of their topics.
    filters: BTreeMap<SubscriptionId, Rc<consume::Filter>>,
    consumers: consume::Consumers,
    publishing: publish::Publishing,
    transactions: transaction::Transactions,
    links: links::Links,
    chores: upkeep::Chores,
    flushing: turn::Flushing,
    clock: ClockHistory,
}

impl Broker {
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// What an operator should know is wrong: damage, a full disk. Empty when healthy.
    pub fn problems(&self) -> Vec<String> {
        let damage = self
            .store
            .damage()
            .iter()
            .filter(|damage| damage.needs_attention());
        let full = self.store.is_full().then(|| limits::disk_full().reason);
        full.into_iter()
            .chain(damage.map(ToString::to_string))
            .collect()
    }
}
