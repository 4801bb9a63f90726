//! What a subscription is owed, as simply as it can be said: lists on the heap.

use std::collections::BTreeMap;

use restante::message::{Address, Timestamp};

#[derive(Clone, Debug)]
pub struct ModelMessage {
    pub name: u64,
    pub to: Address,
    /// What the selector looks at.
    pub is_chosen: bool,
    pub expires: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Owed {
    pub sent: ModelMessage,
    pub deliveries: u32,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Waiting,
    /// At the consumer, under this delivery's number.
    Prefetched(u64),
    /// As `Prefetched`, but known to have been seen, and not counted against the prefetch.
    Received(u64),
    /// Acknowledged in a transaction that has not ended.
    Acknowledged {
        delivery: u64,
        transaction: u64,
    },
}

#[derive(Debug)]
pub struct Backlog {
    pub address: Address,
    pub is_selective: bool,
    /// In publish order.
    pub owed: Vec<Owed>,
}

#[derive(Default)]
pub struct Model {
    /// By the client that reads it. A queue's is there from the start.
    pub backlogs: BTreeMap<usize, Backlog>,
    pub deliveries: u64,
}

impl Model {
    pub fn publish(&mut self, sent: &ModelMessage) {
        for backlog in self.backlogs.values_mut() {
            let is_covered = backlog.address.borrowed().covers(sent.to.borrowed());
            if is_covered && (sent.is_chosen || !backlog.is_selective) {
                backlog.owed.push(Owed {
                    sent: sent.clone(),
                    deliveries: 0,
                    place: Place::Waiting,
                });
            }
        }
    }

    /// What a consumer holds does not expire.
    pub fn expire(&mut self, now: Timestamp) {
        for backlog in self.backlogs.values_mut() {
            backlog
                .owed
                .retain(|owed| owed.place != Place::Waiting || owed.sent.expires > now);
        }
    }

    /// What the client's consumer is sent now.
    pub fn dispatch(&mut self, client: usize, prefetch: usize) -> Vec<Owed> {
        let owed = &mut self.backlogs.get_mut(&client).unwrap().owed;
        let prefetched = owed
            .iter()
            .filter(|owed| matches!(owed.place, Place::Prefetched(_)))
            .count();
        let waiting = owed.iter_mut().filter(|owed| owed.place == Place::Waiting);
        let sent = waiting.take(prefetch - prefetched).map(|owed| {
            self.deliveries += 1;
            owed.place = Place::Prefetched(self.deliveries);
            owed.clone()
        });
        sent.collect()
    }

    /// The client's consumer closes, having seen its deliveries up to `seen_through`.
    pub fn close(&mut self, client: usize, seen_through: u64) {
        for owed in self
            .backlogs
            .get_mut(&client)
            .into_iter()
            .flat_map(|backlog| &mut backlog.owed)
        {
            let was_seen = match owed.place {
                Place::Prefetched(delivery) => delivery <= seen_through,
                Place::Received(_) => true,
                Place::Waiting | Place::Acknowledged { .. } => continue,
            };
            owed.deliveries += u32::from(was_seen);
            owed.place = Place::Waiting;
        }
    }

    pub fn commit_acks(&mut self, ended: u64) {
        for backlog in self.backlogs.values_mut() {
            backlog.owed.retain(|owed| match owed.place {
                Place::Acknowledged { transaction, .. } => transaction != ended,
                _ => true,
            });
        }
    }

    /// `is_open` tells whether the consumer that had a delivery is still there.
    pub fn roll_back_acks(&mut self, ended: u64, is_open: impl Fn(u64) -> bool) {
        for owed in self
            .backlogs
            .values_mut()
            .flat_map(|backlog| &mut backlog.owed)
        {
            match owed.place {
                Place::Acknowledged { transaction, .. } if transaction != ended => {}
                Place::Acknowledged { delivery, .. } if is_open(delivery) => {
                    owed.place = Place::Received(delivery)
                }
                Place::Acknowledged { .. } => {
                    (owed.place, owed.deliveries) = (Place::Waiting, owed.deliveries + 1)
                }
                _ => {}
            }
        }
    }
}
