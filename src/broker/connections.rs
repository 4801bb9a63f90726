//! The connections that have logged in, and the notices that wait for them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::identity::Identity;
use super::shares::Lease;
use super::{Advisory, ConnectionId, Login, Refusal, RefusalKind, Ticket, WatchId};
use crate::message::{Address, Timestamp};
use crate::store::catalog::DurableName;

const NOTICES_PER_TURN: usize = 512;

pub struct Connection {
    id: ConnectionId,
    /// What operators know it by: its rank among all that have logged in.
    number: u64,
    /// It has no password, and its client ID policy is decided.
    login: Login,
    identity: Rc<Identity>,
    since: Timestamp,
    watches: BTreeSet<WatchId>,
    _lease: Lease,
}

impl Connection {
    pub fn new(
        id: ConnectionId,
        login: Login,
        identity: Identity,
        since: Timestamp,
        lease: Lease,
    ) -> Self {
        Self {
            id,
            number: 0,
            login,
            identity: Rc::new(identity),
            since,
            watches: BTreeSet::new(),
            _lease: lease,
        }
    }

    pub fn id(&self) -> ConnectionId {
        self.id
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn login(&self) -> &Login {
        &self.login
    }

    pub fn identity(&self) -> &Rc<Identity> {
        &self.identity
    }

    pub fn since(&self) -> Timestamp {
        self.since
    }

    pub fn watches(&self) -> impl Iterator<Item = WatchId> {
        self.watches.iter().copied()
    }

    /// The name of this connection's own durable, or of a global one.
    pub fn durable_name(&self, name: &str, is_global: bool) -> Result<DurableName, Refusal> {
        let client_id = self.login.client_id.clone().filter(|_| !is_global);
        if client_id.is_none() && !is_global {
            let reason = "a durable subscription needs the connection to have a client ID";
            return Err(RefusalKind::InvalidClientId.because(reason));
        }
        Ok(DurableName {
            client_id,
            name: name.into(),
            unrestricted: self.is_unrestricted() && !is_global,
        })
    }

    fn is_unrestricted(&self) -> bool {
        self.login.unrestricted_client_id == Some(true)
    }
}

/// An event that waits for the next dispatch.
pub enum Notice {
    Temporary { address: Address, exists: bool },
    Finished(Result<(), Refusal>),
    Resolved(Ticket, Result<(), Refusal>),
    Advisory(WatchId, Rc<Advisory>),
    Evicted(String),
}

#[derive(Default)]
pub struct Connections {
    by_id: BTreeMap<ConnectionId, Connection>,
    by_number: BTreeMap<u64, ConnectionId>,
    admitted: u64,
    last_ticket: u64,
    /// Only restricted client IDs have a holder.
    by_client_id: BTreeMap<String, ConnectionId>,
    by_reconnect_key: BTreeMap<String, ConnectionId>,
    /// The connections that end at the next dispatch, each with the reason.
    evicted: BTreeMap<ConnectionId, String>,
    watching_temporaries: BTreeSet<ConnectionId>,
    /// The temporary destinations whose end has yet to be announced.
    ended_temporaries: BTreeSet<Address>,
    notices: VecDeque<(ConnectionId, Notice)>,
}

impl Connections {
    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.by_id.get(&id)
    }

    pub fn from(&self, first: ConnectionId) -> impl Iterator<Item = &Connection> {
        self.by_id.range(first..).map(|(_, connection)| connection)
    }

    pub fn logged_in(&self, id: ConnectionId) -> Result<&Connection, Refusal> {
        self.get(id)
            .ok_or_else(|| RefusalKind::IllegalState.because("the connection has not logged in"))
    }

    pub fn with_number(&self, number: u64) -> Option<&Connection> {
        self.by_number.get(&number).map(|id| &self.by_id[id])
    }

    pub fn holder_of(&self, client_id: &str) -> Option<&Connection> {
        self.by_client_id.get(client_id).map(|id| &self.by_id[id])
    }

    pub fn with_reconnect_key(&self, key: &str) -> Option<&Connection> {
        self.by_reconnect_key.get(key).map(|id| &self.by_id[id])
    }

    pub fn add(&mut self, mut connection: Connection) {
        let Connection { id, login, .. } = &connection;
        if let Some(client_id) = login
            .client_id
            .as_ref()
            .filter(|_| !connection.is_unrestricted() && !login.claims_client_id_late)
        {
            self.by_client_id.insert(client_id.clone(), *id);
        }
        if let Some(key) = &login.reconnect_key {
            self.by_reconnect_key.entry(key.clone()).or_insert(*id);
        }
        self.admitted += 1;
        connection.number = self.admitted;
        self.by_number.insert(connection.number, connection.id);
        self.by_id.insert(connection.id, connection);
    }

    pub fn remove(&mut self, id: ConnectionId) -> Option<Connection> {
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
        self.by_number.remove(&connection.number);
        self.evicted.remove(&id);
        self.watching_temporaries.remove(&id);
        Some(connection)
    }

    /// Makes the connection the holder of its client ID, unless it needs none. The error is the
    /// holder.
    pub fn claim_client_id(&mut self, id: ConnectionId) -> Result<(), &Connection> {
        let connection = &self.by_id[&id];
        let Some(client_id) = connection
            .login
            .client_id
            .as_ref()
            .filter(|_| !connection.is_unrestricted())
        else {
            return Ok(());
        };
        match *self.by_client_id.entry(client_id.clone()).or_insert(id) {
            holder if holder == id => Ok(()),
            holder => Err(&self.by_id[&holder]),
        }
    }

    pub fn issue_ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        Ticket(self.last_ticket)
    }

    pub fn note_watch(&mut self, id: ConnectionId, watch: WatchId) {
        self.by_id
            .get_mut(&id)
            .expect("the connection has logged in")
            .watches
            .insert(watch);
    }

    /// Returns whether the watch was this connection's.
    pub fn forget_watch(&mut self, id: ConnectionId, watch: WatchId) -> bool {
        self.by_id
            .get_mut(&id)
            .is_some_and(|connection| connection.watches.remove(&watch))
    }

    pub fn set_identity(&mut self, id: ConnectionId, identity: Rc<Identity>) {
        self.by_id
            .get_mut(&id)
            .expect("the connection has logged in")
            .identity = identity;
    }

    /// The connection ends before anything more is dispatched.
    pub fn evict(&mut self, id: ConnectionId, reason: impl Into<String>) {
        self.evicted.insert(id, reason.into());
    }

    pub fn is_evicted(&self, id: ConnectionId) -> bool {
        self.evicted.contains_key(&id)
    }

    pub fn next_evicted(&mut self) -> Option<(ConnectionId, String)> {
        self.evicted.pop_first()
    }

    pub fn notify(&mut self, id: ConnectionId, notice: Notice) {
        self.notices.push_back((id, notice));
    }

    pub fn next_notice(&mut self) -> Option<(ConnectionId, Notice)> {
        self.notices.pop_front()
    }

    pub fn has_news(&self) -> bool {
        !self.notices.is_empty() || !self.ended_temporaries.is_empty() || !self.evicted.is_empty()
    }

    pub fn watch_temporaries(&mut self, id: ConnectionId) {
        self.watching_temporaries.insert(id);
    }

    /// The notice is queued at once, because it has to precede any message that names the
    /// destination.
    pub fn announce_new_temporary(&mut self, address: &Address) {
        self.ended_temporaries.remove(address);
        self.announce(address, true);
    }

    pub fn note_ended_temporary(&mut self, address: Address) {
        self.ended_temporaries.insert(address);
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

    fn announce(&mut self, address: &Address, exists: bool) {
        for id in &self.watching_temporaries {
            self.notices.push_back((
                *id,
                Notice::Temporary {
                    address: address.clone(),
                    exists,
                },
            ));
        }
    }
}
