//! Taking up a new configuration while running. A setting that would delete stored messages is
//! left for the next start.

use serde::Serialize;

use super::{Job, Slice};
use crate::auth::Users;
use crate::broker::core::Core;
use crate::broker::publish::Cap;
use crate::broker::{Broker, ConnectionId, Seen, destinations, links, logins};
use crate::config::{Config, DestinationPolicy, Overflow, StoreLimits};
use crate::store::{DestinationId, Tally};

const MAX_NAMED: usize = 100;
/// What working out one destination's policy takes from a budget.
const POLICY_COST: usize = 8;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Reloaded {
    pub changed: Vec<String>,
    pub needs_restart: Vec<String>,
}

/// A configuration that has been checked against the running one, and has changed nothing yet.
pub struct ReloadPlan {
    config: Config,
    users: Users,
    pub outcome: Reloaded,
}

impl ReloadPlan {
    pub fn new(broker: &Broker, config: Config) -> Result<Self, String> {
        let mut config = super::with_stored_policies(config, &broker.core.store);
        config.check()?;
        let users = Users::new(&config.users)?;
        let (core, mut outcome) = (&broker.core, Reloaded::default());
        let old = &core.config;
        if config.users.is_empty() && !old.users.is_empty() {
            return Err(
                "the file has no users, so anyone could log in: that takes a restart".into(),
            );
        }
        macro_rules! keep {
            ($($field:ident),*) => {$(
                if config.$field != old.$field {
                    outcome.needs_restart.push(stringify!($field).into());
                    config.$field.clone_from(&old.$field);
                }
            )*};
        }
        keep!(name, data, listen, http, sync, busy_poll, standby);
        if would_delete(core, &config.store) {
            outcome
                .needs_restart
                .push("store, whose new limits would delete messages".into());
            config.store = old.store;
        }
        config.check()?;
        let differences = [
            ("users", config.users != old.users),
            ("limits", config.limits != old.limits),
            ("store", config.store != old.store),
            ("destinations", config.destinations != old.destinations),
            ("routes", config.routes != old.routes),
            ("client policies", config.clients != old.clients),
            (
                "links",
                !config.links().eq(old.links()) || config.peers != old.peers,
            ),
            ("http_hosts", config.http_hosts != old.http_hosts),
            (
                "websocket_origins",
                config.websocket_origins != old.websocket_origins,
            ),
        ];
        outcome.changed = differences
            .iter()
            .filter(|it| it.1)
            .map(|it| it.0.into())
            .collect();
        Ok(Self {
            config,
            users,
            outcome,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }
}

impl Slice<'_> {
    /// Takes up all but the destinations' settings, which the job goes on to apply. If the links
    /// differ, their connections have left the broker, and the caller closes their sockets.
    pub fn reload(
        &mut self,
        ReloadPlan {
            config,
            users,
            outcome,
        }: ReloadPlan,
    ) -> Reload {
        let broker = &mut *self.broker;
        let old = std::mem::replace(&mut broker.core.config, config);
        if old.users != broker.core.config.users {
            broker.logins.replace_users(users);
            logins::reauthorize(&broker.logins, &mut broker.core);
        }
        if !old.links().eq(broker.core.config.links()) {
            for connection in links::connections(&broker.core) {
                broker.disconnect(connection, Seen::Nothing);
            }
            links::configure(&mut broker.core);
        }
        let core = &mut broker.core;
        core.routes.configure(&core.config, &core.store);
        // Settings that an earlier reload has held back are tried, and named, again.
        Reload {
            from: Some(DestinationId(0)),
            ..self.adopt_rules(&old, outcome)
        }
    }

    /// Closes the connections that have logged in by certificate, whose authority may be gone.
    pub fn end_certified_logins(&mut self) {
        let connections = &mut self.broker.core.connections;
        let certified = connections
            .from(ConnectionId(0))
            .filter(|it| it.login().certificate_subject.is_some());
        for id in Vec::from_iter(certified.map(|it| it.id())) {
            connections.evict(
                id,
                "its certificate has to be checked again, since client_ca has changed",
            );
        }
    }

    /// The job brings the destinations in line with the rules that have taken the place of `old`'s.
    pub(super) fn adopt_rules(&mut self, old: &Config, outcome: Reloaded) -> Reload {
        let broker = &mut *self.broker;
        let core = &mut broker.core;
        let has_new_rules = old.destinations != core.config.destinations;
        if !old
            .destinations
            .agree_on(&core.config.destinations, "remove_offline_after")
        {
            broker.upkeep.restart_offline_times(core.now);
        }
        Reload {
            from: has_new_rules.then_some(DestinationId(0)),
            outcome,
        }
    }
}

pub struct Reload {
    from: Option<DestinationId>,
    outcome: Reloaded,
}

impl Job for Reload {
    type Output = Reloaded;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Reloaded> {
        let core = &mut slice.broker.core;
        while let Some(id) = self.from.and_then(|from| core.destinations.id_from(from)) {
            if slice.budget.is_spent() || core.store.is_reclaiming() {
                return None;
            }
            slice.budget.spend(POLICY_COST);
            self.from = Some(DestinationId(id.0 + 1));
            let (mut policy, old) = (
                destinations::configured_policy(core, id),
                core.destinations[id].policy().clone(),
            );
            if keep_deleting_settings(core, id, &old, &mut policy)
                && self.outcome.needs_restart.len() < MAX_NAMED
            {
                let address = core.destinations[id].address();
                self.outcome
                    .needs_restart
                    .push(format!("{address}, whose new limits would delete messages"));
            }
            if policy != *old {
                destinations::adopt_policy(core, id, policy);
            }
        }
        Some(std::mem::take(&mut self.outcome))
    }
}

fn would_delete(core: &Core, new: &StoreLimits) -> bool {
    let (old, cap) = (
        &core.config.store,
        Cap {
            messages: new.max_messages,
            bytes: new.max_bytes,
        },
    );
    let is_over = new.overflow == Overflow::DiscardOldest && cap.room(core.store.live()).is_none();
    is_over && new != old
        || new.keep_set_aside < old.keep_set_aside
            && core.subscriptions.set_aside().next().is_some()
}

/// Puts the old values back where the new ones would delete what the destination holds, and
/// returns whether there were any.
fn keep_deleting_settings(
    core: &Core,
    id: DestinationId,
    old: &DestinationPolicy,
    new: &mut DestinationPolicy,
) -> bool {
    let wanted = new.clone();
    let homes = core.destinations.sides(id).map(|side| side.id).chain([id]);
    let held: Tally = homes
        .flat_map(|id| core.store.lanes_of(id))
        .map(|lane| lane.live())
        .sum();
    let cap = Cap {
        messages: new.max_messages,
        bytes: new.max_bytes,
    };
    let discards_already = old.overflow == Overflow::DiscardOldest
        && !is_lower(new.max_messages, old.max_messages)
        && !is_lower(new.max_bytes, old.max_bytes);
    if new.overflow == Overflow::DiscardOldest && cap.room(held).is_none() && !discards_already {
        (new.overflow, new.max_messages, new.max_bytes) =
            (old.overflow, old.max_messages, old.max_bytes);
    }
    let retained = core.destinations[id]
        .retention()
        .map(|it| core.store.pending(it))
        .unwrap_or_default();
    let retains_less = is_lower(new.retain_for, old.retain_for)
        || is_lower(new.retain_bytes, old.retain_bytes) && new.retain_bytes < Some(retained.bytes);
    if retained.messages > 0 && old.retains() && retains_less {
        (new.retain_for, new.retain_bytes) = (old.retain_for, old.retain_bytes);
    }
    *new != wanted
}

/// An absent limit is the highest.
fn is_lower<T: Ord>(new: Option<T>, old: Option<T>) -> bool {
    new.is_some_and(|new| old.is_none_or(|old| new < old))
}
