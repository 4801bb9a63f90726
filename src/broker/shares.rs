//! Each user's and each connection's share of the limits that all have in common.
//!
//! One party may hold four times as much as it leaves free. So the first gets four fifths of a
//! limit at most, the next four fifths of the rest, and a newcomer always finds something left.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::identity::Identity;
use super::{Refusal, RefusalKind};
use crate::config::Config;

const HELD_PER_FREE: usize = 4;
/// A user, and a connection, may always hold this many while the limit allows it.
const LEAST_USER_SHARE: usize = 8;
const LEAST_CONNECTION_SHARE: usize = 100;

const MAX_TRANSACTIONS: usize = 100_000;
/// A wildcard subscription has a cursor for each topic that it covers.
const MAX_CURSORS: usize = 4_000_000;
/// A wildcard consumer has an attachment to each destination that it covers.
const ATTACHMENTS_PER_DESTINATION: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Connections,
    Destinations,
    Durables,
    Consumers,
    Attachments,
    Cursors,
    Transactions,
}

impl Resource {
    fn limit(self, config: &Config) -> (usize, &'static str) {
        let limits = &config.limits;
        match self {
            Self::Connections => (limits.max_connections, "connections"),
            Self::Destinations => (limits.max_destinations, "destinations"),
            Self::Durables => (limits.max_subscriptions, "durable subscriptions"),
            Self::Consumers => (limits.max_consumers, "consumers"),
            Self::Attachments => {
                let by_wildcards = limits
                    .max_destinations
                    .saturating_mul(ATTACHMENTS_PER_DESTINATION);
                (
                    by_wildcards.saturating_add(limits.max_consumers),
                    "pairs of a consumer and a destination",
                )
            }
            Self::Cursors => (MAX_CURSORS, "pairs of a subscription and a topic"),
            Self::Transactions => (MAX_TRANSACTIONS, "transactions"),
        }
    }

    /// How many would be free with `total` in use, or a refusal if that is over the limit.
    pub fn check(self, config: &Config, total: usize) -> Result<usize, Refusal> {
        let (limit, what) = self.limit(config);
        let refusal =
            || RefusalKind::NoRoom.because(format!("the limit of {limit} {what} is reached"));
        limit.checked_sub(total).ok_or_else(refusal)
    }
}

/// What one party holds of each [`Resource`].
#[derive(Default)]
pub struct Usage([Cell<usize>; Resource::Transactions as usize + 1]);

/// Counts against its holders' shares until it is dropped.
pub struct Lease {
    resource: Resource,
    amount: usize,
    holders: [Option<Rc<Usage>>; 2],
}

impl Lease {
    fn new(resource: Resource, amount: usize, holders: [Option<Rc<Usage>>; 2]) -> Self {
        for holder in holders.iter().flatten() {
            holder.0[resource as usize].update(|held| held + amount);
        }
        Self {
            resource,
            amount,
            holders,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        for holder in self.holders.iter().flatten() {
            holder.0[self.resource as usize].update(|held| held - self.amount);
        }
    }
}

#[derive(Default)]
pub struct Shares {
    by_user: BTreeMap<String, Rc<Usage>>,
}

impl Shares {
    /// Grants `amount` more of a resource of which `in_use` are taken, if the limit and the shares
    /// of the user and the connection allow it. A broker's only user has it all.
    pub fn take(
        &mut self,
        config: &Config,
        identity: &Identity,
        resource: Resource,
        in_use: usize,
        amount: usize,
    ) -> Result<Lease, Refusal> {
        let free = resource.check(config, in_use + amount)?;
        let user = identity.user().map(|name| self.usage_of(name));
        let parties = [
            (
                user.as_ref().filter(|_| config.users.len() > 1),
                LEAST_USER_SHARE,
                "user",
            ),
            (
                identity.usage.as_ref(),
                LEAST_CONNECTION_SHARE,
                "connection",
            ),
        ];
        for (usage, least, party) in parties {
            let held = usage.map_or(0, |usage| usage.0[resource as usize].get());
            if usage.is_some()
                && amount > 0
                && held + amount > least.max(free.saturating_mul(HELD_PER_FREE))
            {
                let (limit, what) = resource.limit(config);
                return Err(RefusalKind::NoRoom.because(format!(
                    "this {party} has reached its share of the limit of {limit} {what}: it holds {held}"
                )));
            }
        }
        Ok(Lease::new(resource, amount, [user, identity.usage.clone()]))
    }

    /// Counts what a user is found to hold already.
    pub fn charge(&mut self, user: Option<&str>, resource: Resource, amount: usize) -> Lease {
        Lease::new(
            resource,
            amount,
            [user.map(|name| self.usage_of(name)), None],
        )
    }

    fn usage_of(&mut self, user: &str) -> Rc<Usage> {
        match self.by_user.get(user) {
            Some(usage) => usage.clone(),
            None => self.by_user.entry(user.to_owned()).or_default().clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::Account;
    use crate::config::User;

    #[test]
    fn a_greedy_user_leaves_some_for_the_next_and_gives_back_what_it_drops() {
        let users = ["greedy", "modest"].map(|name| User {
            name: name.into(),
            ..User::default()
        });
        let mut config = Config {
            users: users.to_vec(),
            ..Config::default()
        };
        config.limits.max_consumers = 100;
        let [greedy, modest] = users.map(|user| Identity {
            account: Some(Rc::new(Account::new(&user))),
            ..Identity::default()
        });
        let mut shares = Shares::default();
        let mut take_all = |identity, in_use: usize| -> Vec<Lease> {
            (in_use..)
                .map_while(|total| {
                    shares
                        .take(&config, identity, Resource::Consumers, total, 1)
                        .ok()
                })
                .collect()
        };
        let taken = take_all(&greedy, 0);
        assert_eq!(taken.len(), 80);
        assert_eq!(take_all(&modest, 80).len(), 16);
        drop(taken);
        assert_eq!(take_all(&greedy, 0).len(), 80);
    }
}
