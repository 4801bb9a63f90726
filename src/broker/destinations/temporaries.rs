//! Temporary destinations, which end with their connection. Their names go on belonging to their
//! user, so that nobody else can take one over while a client reconnects or the broker restarts.

use std::collections::{BTreeMap, BTreeSet};

use super::{Destination, add, remove, reserve};
use crate::broker::core::Core;
use crate::broker::identity::Identity;
use crate::broker::limits::check_count;
use crate::broker::{ConnectionId, Refusal, RefusalKind};
use crate::message::Address;
use crate::store::catalog::Namespace;
use crate::store::{Need, Room, Store};

const MAX_PER_CONNECTION: usize = 10_000;
/// Each user keeps this many prefixes, the most recently used.
const MAX_PREFIXES_PER_USER: usize = 10_000;

/// Clients name a temporary destination by their connection's id, a colon and a number, so a user
/// owns all the names with one prefix. The store has each prefix's user; this has their order of
/// use.
#[derive(Default)]
pub struct TemporaryNames {
    by_user: BTreeMap<String, BTreeMap<u64, String>>,
    last_use: BTreeMap<String, u64>,
    uses: u64,
}

impl TemporaryNames {
    pub fn recover(store: &Store) -> Self {
        let mut names = Self::default();
        for (prefix, user) in store.attributes(Namespace::TemporaryNames, "") {
            names.note_use(prefix, &String::from_utf8_lossy(user));
        }
        names
    }

    fn claim(&mut self, store: &mut Store, prefix: &str, user: &str) {
        store.set_attribute(Namespace::TemporaryNames, prefix, Some(user.as_bytes()));
        if let Some(forgotten) = self.note_use(prefix, user) {
            store.set_attribute(Namespace::TemporaryNames, &forgotten, None);
        }
    }

    /// Returns the prefix that the user has one too many.
    fn note_use(&mut self, prefix: &str, user: &str) -> Option<String> {
        self.uses += 1;
        let own = self.by_user.entry(user.to_owned()).or_default();
        if let Some(earlier) = self.last_use.insert(prefix.to_owned(), self.uses) {
            own.remove(&earlier);
        }
        own.insert(self.uses, prefix.to_owned());
        let (_, oldest) = (own.len() > MAX_PREFIXES_PER_USER).then(|| own.pop_first())??;
        self.last_use.remove(&oldest);
        Some(oldest)
    }
}

pub fn create_temporary(
    core: &mut Core,
    connection: ConnectionId,
    identity: &Identity,
    address: Address<&str>,
) -> Result<(), Refusal> {
    if !may_use(&core.store, identity, prefix_of(address)) {
        return Err(
            RefusalKind::Security.because(format!("the name {address} belongs to another user"))
        );
    }
    let owned = core.destinations.owned_by(connection).len();
    check_count(
        owned,
        MAX_PER_CONNECTION,
        "temporary destinations on a connection",
    )?;
    // They take no right to create, so they must not crowd out the others.
    let most = core.config.limits.max_destinations.div_ceil(2);
    check_count(
        core.destinations.temporary_count(),
        most,
        "temporary destinations",
    )?;
    let lease = reserve(core, identity, address)?;
    if let Some(user) = identity.user() {
        core.make_room(
            Room::for_entry(address.name.len() + user.len()),
            Need::NewData,
        )?;
        core.temporary_names
            .claim(&mut core.store, prefix_of(address), user);
    }
    add(
        core,
        Destination::new(address.owned(), Some(connection), Some(lease)),
    );
    core.connections.announce_new_temporary(&address.owned());
    Ok(())
}

pub fn remove_temporaries_of(core: &mut Core, connection: ConnectionId, identity: &Identity) {
    let mut prefixes = BTreeSet::new();
    for id in Vec::from_iter(core.destinations.owned_by(connection)) {
        prefixes.insert(prefix_of(core.destinations[id].address()).to_owned());
        remove(core, id);
    }
    core.quotas.forget_owner(connection);
    for prefix in prefixes {
        if let Some(user) = identity
            .user()
            .filter(|_| may_use(&core.store, identity, &prefix))
        {
            core.temporary_names.claim(&mut core.store, &prefix, user);
        }
    }
}

fn may_use(store: &Store, identity: &Identity, prefix: &str) -> bool {
    let owner = store.attribute(Namespace::TemporaryNames, prefix);
    identity.may_act_for(owner.map(String::from_utf8_lossy).as_deref())
}

fn prefix_of(address: Address<&str>) -> &str {
    address
        .name
        .rsplit_once(':')
        .map_or(address.name, |(prefix, _)| prefix)
}
