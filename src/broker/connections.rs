//! The connections that have logged in, and what ends with them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use ring::digest::{SHA256, digest};

use super::{Broker, ConnectionId, ConsumerId, Login, Refusal, RefusalKind, Seen};
use crate::auth::{Account, Right};
use crate::message::{Address, Timestamp};
use crate::store::catalog::DurableName;
use crate::store::{DestinationId, Revision};
use crate::time::Now;

/// The low bits of a publisher's digest tell apart the connections that share a client ID.
pub const CONNECTION_BITS: u64 = (1 << 20) - 1;

const NOTICES_PER_TURN: usize = 512;

/// On whose behalf something is done.
#[derive(Clone, Default)]
pub struct Identity {
    /// `None` where the broker has no users, and anyone may do anything.
    pub account: Option<Rc<Account>>,
    /// Marks its messages, for `noLocal`.
    pub digest: u64,
    pub resends: bool,
}

impl Identity {
    pub fn user(&self) -> Option<&str> {
        self.account.as_ref().map(|account| account.name.as_str())
    }

    pub fn may(&self, right: Right, address: Address<&str>) -> bool {
        self.account
            .as_ref()
            .is_none_or(|account| account.may(right, address))
    }

    pub fn require(&self, right: Right, address: Address<&str>) -> Result<(), Refusal> {
        if self.may(right, address) {
            return Ok(());
        }
        let action = match right {
            Right::Publish => "publish to",
            Right::Subscribe => "subscribe to",
            Right::Admin => "administer",
        };
        let user = self.user().unwrap_or_default();
        Err(RefusalKind::Security.because(format!("user {user:?} may not {action} {address}")))
    }

    /// What nobody owns is anybody's.
    pub fn may_act_for(&self, owner: Option<&str>) -> bool {
        owner.is_none() || self.account.is_none() || owner == self.user()
    }
}

pub fn client_digest(client_id: &str) -> u64 {
    let hash = digest(&SHA256, client_id.as_bytes());
    let first = hash.as_ref().first_chunk().copied().unwrap_or_default();
    u64::from_le_bytes(first) & !CONNECTION_BITS
}

pub struct Connection {
    /// Without its password.
    pub login: Login,
    pub identity: Identity,
    pub unrestricted: bool,
    pub since: Timestamp,
    /// What has to be durable before anything is confirmed to it.
    pub unconfirmed: Revision,
    pub consumers: BTreeSet<ConsumerId>,
    /// Its consumers that wait for room in its output.
    pub blocked: Vec<ConsumerId>,
    pub temporaries: BTreeSet<DestinationId>,
}

impl Connection {
    pub fn durable_name(&self, name: &str) -> Result<DurableName, Refusal> {
        let client_id = self.login.client_id.clone().ok_or_else(|| {
            RefusalKind::InvalidClientId
                .because("a durable subscription needs the connection to have a client ID")
        })?;
        Ok(DurableName {
            client_id,
            name: name.into(),
            unrestricted: self.unrestricted,
        })
    }
}

/// An event that waits for the next dispatch.
pub enum Notice {
    Temporary { address: Address, exists: bool },
    Finished(Result<(), Refusal>),
    Evicted(&'static str),
}

#[derive(Default)]
pub struct Connections {
    by_id: BTreeMap<ConnectionId, Connection>,
    /// Only restricted client IDs have a holder.
    by_client_id: BTreeMap<String, ConnectionId>,
    by_reconnect_key: BTreeMap<String, ConnectionId>,
    watching_temporaries: BTreeSet<ConnectionId>,
    /// Not yet announced to those.
    pub ended_temporaries: BTreeSet<Address>,
    pub notices: VecDeque<(ConnectionId, Notice)>,
    /// A clean close is confirmed after the connection has gone.
    pub unconfirmed_of_departed: Revision,
}

impl Connections {
    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.by_id.get_mut(&id)
    }

    pub fn id_from(&self, first: ConnectionId) -> Option<ConnectionId> {
        self.by_id.range(first..).next().map(|(id, _)| *id)
    }

    pub fn logged_in(&self, id: ConnectionId) -> Result<&Connection, Refusal> {
        self.get(id)
            .ok_or_else(|| RefusalKind::IllegalState.because("the connection has not logged in"))
    }

    pub fn holder_of(&self, client_id: &str) -> Option<&Connection> {
        self.get(*self.by_client_id.get(client_id)?)
    }

    pub fn with_reconnect_key(&self, key: &str) -> Option<(ConnectionId, &Connection)> {
        let id = *self.by_reconnect_key.get(key)?;
        Some((id, self.get(id)?))
    }

    pub fn add(&mut self, id: ConnectionId, connection: Connection) {
        if let Some(client_id) = connection
            .login
            .client_id
            .as_ref()
            .filter(|_| !connection.unrestricted)
        {
            self.by_client_id.insert(client_id.clone(), id);
        }
        if let Some(key) = &connection.login.reconnect_key {
            self.by_reconnect_key.entry(key.clone()).or_insert(id);
        }
        self.by_id.insert(id, connection);
    }

    /// At once, because it has to precede any message that names the destination.
    pub fn announce_new_temporary(&mut self, address: &Address) {
        self.ended_temporaries.remove(address);
        self.announce(address, true);
    }

    /// Queues a slice of the notices that temporary destinations have ended.
    pub fn announce_ended_temporaries(&mut self) {
        for _ in 0..NOTICES_PER_TURN.div_ceil(self.watching_temporaries.len().max(1)) {
            let Some(address) = self.ended_temporaries.pop_first() else {
                return;
            };
            self.announce(&address, false);
        }
    }

    pub fn has_news(&self) -> bool {
        !self.notices.is_empty() || !self.ended_temporaries.is_empty()
    }

    fn announce(&mut self, address: &Address, exists: bool) {
        let notice = |id: &ConnectionId| {
            (
                *id,
                Notice::Temporary {
                    address: address.clone(),
                    exists,
                },
            )
        };
        self.notices
            .extend(self.watching_temporaries.iter().map(notice));
    }

    fn remove(&mut self, id: ConnectionId) -> Option<Connection> {
        let connection = self.by_id.remove(&id)?;
        let claims = [
            (&mut self.by_client_id, &connection.login.client_id),
            (&mut self.by_reconnect_key, &connection.login.reconnect_key),
        ];
        for (holders, name) in claims {
            if let Some(name) = name.as_ref().filter(|name| holders.get(*name) == Some(&id)) {
                holders.remove(name);
            }
        }
        self.watching_temporaries.remove(&id);
        self.unconfirmed_of_departed = self.unconfirmed_of_departed.max(connection.unconfirmed);
        Some(connection)
    }
}

impl Broker {
    /// Ends the connection's consumers, open transactions and temporary destinations, and frees its
    /// client ID. Harmless for an unknown connection. The id may connect again.
    pub fn disconnect(&mut self, id: ConnectionId, seen: Seen, now: Now) {
        self.logins.abandon(id);
        let Some(connection) = self.connections.remove(id) else {
            return;
        };
        self.abandon_transactions(id);
        self.close_consumers(connection.consumers, seen, now);
        for temporary in connection.temporaries {
            self.remove_destination(temporary);
        }
    }

    /// For a session that has had its share of a turn: `Event::Finished` follows in the dispatch.
    pub fn defer(&mut self, connection: ConnectionId) {
        self.connections
            .notices
            .push_back((connection, Notice::Finished(Ok(()))));
    }

    /// Starts `Event::Temporary` for this connection, and returns those that exist already.
    pub fn watch_temporaries(&mut self, connection: ConnectionId) -> Vec<Address> {
        if self.connections.get(connection).is_none() {
            return Vec::new();
        }
        self.connections.watching_temporaries.insert(connection);
        self.destinations.temporaries().collect()
    }

    pub(super) fn evict(&mut self, id: ConnectionId, reason: &'static str, now: Now) {
        self.disconnect(id, Seen::All, now);
        self.connections
            .notices
            .push_back((id, Notice::Evicted(reason)));
    }

    /// Everything logged so far has to be durable before the connection's next confirmation.
    pub(super) fn owe_flush(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.get_mut(id) {
            connection.unconfirmed = self.store.revision();
        }
    }
}
