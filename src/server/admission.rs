//! Who gets a connection: the limits on their number, and the descriptors kept for the store.

use std::io;

use crate::config::Config;
use crate::reactor::{Arrival, descriptors};

/// The store opens up to 128 files, and a few more for a moment.
const STORE_DESCRIPTORS: usize = 128 + 8;
/// Clients leave these free as well, so that a full broker still answers operators, and can tell
/// further clients why it turns them away.
const OPERATOR_DESCRIPTORS: usize = 16;
const APOLOGY_DESCRIPTORS: usize = 8;
const CLIENT_RESERVE: usize = STORE_DESCRIPTORS + OPERATOR_DESCRIPTORS + APOLOGY_DESCRIPTORS;
const LOWEST_DESCRIPTOR_LIMIT: usize = 256;
const MAX_OPERATORS: usize = 256;
const MAX_TURNED_AWAY: usize = 64;

/// What a connection counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seat {
    Client,
    Operator,
    /// A client that is kept only to be told why it cannot stay.
    TurnedAway,
    /// An outgoing connection, which needs no admission.
    Link,
}

pub(super) struct Admission {
    http_listener: usize,
    max_clients: usize,
    /// Indexed by [`Seat`].
    taken: [usize; 3],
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
            http_listener: config.listen.len(),
            max_clients: wanted,
            taken: [0; 3],
        })
    }

    pub fn seat(&mut self, arrival: &Arrival) -> Option<Seat> {
        let choices: &[Seat] = if arrival.listener == self.http_listener {
            &[Seat::Operator]
        } else {
            &[Seat::Client, Seat::TurnedAway]
        };
        let seat = *choices.iter().find(|&&seat| self.is_free(seat, arrival))?;
        self.taken[seat as usize] += 1;
        Some(seat)
    }

    pub fn vacate(&mut self, seat: Seat) {
        self.taken[seat as usize] -= 1;
    }

    /// Why a client does not get a seat.
    pub fn shortage(&self) -> String {
        if self.taken[Seat::Client as usize] >= self.max_clients {
            let limit = self.max_clients;
            format!("too many connections: limits.max_connections is {limit}")
        } else {
            "too many connections for the broker's limit on open files".to_owned()
        }
    }

    fn is_free(&self, seat: Seat, arrival: &Arrival) -> bool {
        let (seats, reserve) = match seat {
            Seat::Client => (self.max_clients, CLIENT_RESERVE),
            Seat::TurnedAway => (MAX_TURNED_AWAY, STORE_DESCRIPTORS + OPERATOR_DESCRIPTORS),
            Seat::Operator => (MAX_OPERATORS, STORE_DESCRIPTORS),
            Seat::Link => return false,
        };
        self.taken[seat as usize] < seats && arrival.descriptors_above >= reserve
    }
}
