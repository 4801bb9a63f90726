//! Who gets a connection: the limits on their number, and the descriptors kept for the store.

use std::collections::BTreeSet;
use std::io;

use crate::config::Config;
use crate::reactor::{Arrival, SocketId, descriptors};

/// The store opens up to 128 files, and a few more for a moment.
const STORE_DESCRIPTORS: usize = 128 + 8;
/// Clients leave these free as well, so that a full broker still answers operators, and can tell
/// further clients why it turns them away.
const OPERATOR_DESCRIPTORS: usize = 16;
const REJECTION_DESCRIPTORS: usize = 8;
const CLIENT_RESERVE: usize = STORE_DESCRIPTORS + OPERATOR_DESCRIPTORS + REJECTION_DESCRIPTORS;
const LOWEST_DESCRIPTOR_LIMIT: usize = 256;
const MAX_OPERATORS: usize = 256;
const MAX_REJECTED: usize = 64;

/// It is bound first, because a standby has no other.
const HTTP_LISTENER: usize = 0;

/// What a connection counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConnectionClass {
    Client,
    Operator,
    /// A client that is kept only to be told why it cannot stay.
    Rejected,
    /// An outgoing connection, which needs no admission.
    Link,
}

pub(super) struct Admission {
    max_clients: usize,
    /// Indexed by [`ConnectionClass`].
    taken: [usize; 3],
    /// The HTTP connections that have no request under way, each with whether it has ever made one.
    idle_operators: BTreeSet<(bool, SocketId)>,
    /// Those that have been told to close, and still count.
    closing_operators: BTreeSet<SocketId>,
}

impl Admission {
    pub fn new(config: &Config) -> io::Result<Self> {
        let limit = descriptors::limit();
        if limit < LOWEST_DESCRIPTOR_LIMIT {
            return Err(io::Error::other(format!(
                "the limit on open files (ulimit -n) is {limit}, and must be at least \
                 {LOWEST_DESCRIPTOR_LIMIT}"
            )));
        }
        let (wanted, possible) = (config.limits.max_connections, limit - CLIENT_RESERVE);
        if possible < wanted {
            log::info!("a limit of {limit} open files allows up to {possible} connections");
        }
        Ok(Self {
            max_clients: wanted,
            taken: [0; 3],
            idle_operators: BTreeSet::new(),
            closing_operators: BTreeSet::new(),
        })
    }

    pub fn set_max_clients(&mut self, most: usize) {
        self.max_clients = most;
    }

    pub fn admit(&mut self, arrival: &Arrival) -> Option<ConnectionClass> {
        let choices: &[ConnectionClass] = if arrival.listener == HTTP_LISTENER {
            &[ConnectionClass::Operator]
        } else {
            &[ConnectionClass::Client, ConnectionClass::Rejected]
        };
        let class = *choices
            .iter()
            .find(|&&class| self.is_free(class, arrival))?;
        self.taken[class as usize] += 1;
        if class == ConnectionClass::Operator {
            self.idle_operators.insert((false, arrival.id));
        }
        Some(class)
    }

    pub fn release(&mut self, id: SocketId, class: ConnectionClass) {
        self.taken[class as usize] -= 1;
        self.note_request(id, false);
        self.closing_operators.remove(&id);
    }

    pub fn note_request(&mut self, id: SocketId, is_answered: bool) {
        for has_made_one in [false, true] {
            self.idle_operators.remove(&(has_made_one, id));
        }
        if is_answered {
            self.idle_operators.insert((true, id));
        }
    }

    /// Past the limit, silent HTTP connections give way to new ones, so that probes are answered.
    pub fn next_idle_to_close(&mut self) -> Option<SocketId> {
        if self.taken[ConnectionClass::Operator as usize] - self.closing_operators.len()
            <= MAX_OPERATORS
        {
            return None;
        }
        let (_, id) = self.idle_operators.pop_first()?;
        self.closing_operators.insert(id);
        Some(id)
    }

    /// Why a client is rejected.
    pub fn shortage(&self) -> String {
        if self.taken[ConnectionClass::Client as usize] >= self.max_clients {
            let limit = self.max_clients;
            format!("too many connections: limits.max_connections is {limit}")
        } else {
            "too many connections for the broker's limit on open files".to_owned()
        }
    }

    fn is_free(&self, class: ConnectionClass, arrival: &Arrival) -> bool {
        let (most, reserve) = match class {
            ConnectionClass::Client => (self.max_clients, CLIENT_RESERVE),
            ConnectionClass::Rejected => (MAX_REJECTED, STORE_DESCRIPTORS + OPERATOR_DESCRIPTORS),
            ConnectionClass::Operator => (2 * MAX_OPERATORS, STORE_DESCRIPTORS),
            ConnectionClass::Link => return false,
        };
        self.taken[class as usize] < most && arrival.descriptors_above >= reserve
    }
}
