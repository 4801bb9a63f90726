//! What one KahaDB holds: where each message is, who is owed it, and the prepared transactions.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use restante::cli::{Explain, Failure};
use restante::message::{Address, Xid};
use roaring::RoaringTreemap;

use super::index::{self, Index};
use super::journal::{Journal, Location};
use super::records::{Record, Subscription, Transaction};

/// mKahaDB gives a local transaction that spans stores an XA id of this format.
const LOCAL_XID_FORMAT: i32 = 61616;

#[derive(Default)]
pub struct Destination {
    /// They are numbered in the order of their arrival.
    pub messages: BTreeMap<u64, Location>,
    pub numbers: HashMap<String, u64>,
    next_number: u64,
    pub durables: BTreeMap<String, Durable>,
    pub has_priorities: bool,
}

#[derive(Default)]
pub struct Durable {
    pub definition: Vec<u8>,
    /// A replayed message from before this record is not owed to it.
    pub since: Location,
    pub owed: RoaringTreemap,
}

pub enum Operation {
    Add {
        to: Address,
        id: String,
        at: Location,
        has_priorities: bool,
    },
    Remove {
        from: Address,
        id: String,
        durable: Option<String>,
    },
}

#[derive(Default)]
struct Open {
    operations: Vec<Operation>,
    is_prepared: bool,
}

pub struct Contents {
    pub journal: Journal,
    state: State,
}

#[derive(Default)]
struct State {
    destinations: BTreeMap<Address, Destination>,
    transactions: BTreeMap<Transaction, Open>,
}

impl Destination {
    pub fn insert(&mut self, number: u64, id: String, at: Location) {
        self.messages.insert(number, at);
        self.numbers.insert(id, number);
        self.next_number = self.next_number.max(number.saturating_add(1));
    }

    pub fn is_owed(&self, number: u64) -> bool {
        self.durables
            .values()
            .any(|durable| durable.owed.contains(number))
    }

    fn forget(&mut self, id: &str) {
        if let Some(number) = self.numbers.remove(id) {
            self.messages.remove(&number);
        }
    }
}

impl Contents {
    /// Without an index, the whole journal is replayed, as ActiveMQ does then.
    pub fn read(journal: Journal) -> Result<Self, Failure> {
        let path = journal.folder.join(index::FILE);
        if !path.exists() {
            return Err(Failure::Failed(format!(
                "{} is missing, so nothing shows that the journal is whole: start and stop ActiveMQ, which rebuilds it",
                path.display()
            )));
        }
        let index = Index::read(&journal.folder).explain(path.display())?;
        let mut state = State {
            destinations: index.destinations,
            ..State::default()
        };
        let indexed = index.last_update.unwrap_or_default();
        let from = index
            .first_open_transaction
            .map_or(indexed, |first| first.min(indexed));
        journal.scan(from, indexed, |at, record| {
            state.replay(at, record, at > indexed)
        })?;
        Ok(Self { journal, state })
    }

    pub fn destinations(&self) -> impl Iterator<Item = (&Address, &Destination)> {
        self.state.destinations.iter()
    }

    pub fn prepared(&self) -> impl Iterator<Item = (Xid, &[Operation])> {
        let prepared = self
            .state
            .transactions
            .iter()
            .filter(|(_, open)| open.is_prepared);
        prepared.filter_map(|(id, open)| {
            Some((
                id.xid().filter(|xid| xid.format != LOCAL_XID_FORMAT)?,
                &open.operations[..],
            ))
        })
    }

    /// Commits the transactions that mKahaDB had decided to commit.
    pub fn carry_out(&mut self, decided: &BTreeSet<Transaction>) {
        decided.iter().for_each(|id| {
            self.state.commit(
                id,
                Location {
                    file: u32::MAX,
                    offset: 0,
                },
            )
        });
    }
}

/// mKahaDB logs its decision to commit as a prepare, and the end of the work as a commit.
pub fn decided_commits(journal: &Journal) -> Result<BTreeSet<Transaction>, Failure> {
    let mut decided = BTreeSet::new();
    journal.scan(
        Location::default(),
        Location::default(),
        |_, record| match record {
            Record::Prepare(id) => _ = decided.insert(id),
            Record::Commit(id) => _ = decided.remove(&id),
            _ => {}
        },
    )?;
    Ok(decided)
}

impl State {
    /// A record that is not new is in the index, unless its transaction is still open.
    fn replay(&mut self, at: Location, record: Record, is_new: bool) {
        let (transaction, operation) = match record {
            Record::Add(add) => (
                add.transaction,
                add.destination.address().map(|to| Operation::Add {
                    to,
                    id: add.id,
                    at,
                    has_priorities: add.has_priorities,
                }),
            ),
            Record::Remove(remove) => (
                remove.transaction,
                remove.destination.address().map(|from| Operation::Remove {
                    from,
                    id: remove.id,
                    durable: remove.subscription,
                }),
            ),
            other => return self.replay_change(at, other, is_new),
        };
        match (transaction, operation) {
            (Some(id), Some(operation)) => self
                .transactions
                .entry(id)
                .or_default()
                .operations
                .push(operation),
            (None, Some(operation)) if is_new => self.apply(operation, at),
            _ => {}
        }
    }

    fn replay_change(&mut self, at: Location, record: Record, is_new: bool) {
        match record {
            Record::Prepare(id) => {
                _ = self
                    .transactions
                    .entry(id)
                    .and_modify(|open| open.is_prepared = true)
            }
            Record::Commit(id) if is_new => self.commit(&id, at),
            Record::Commit(id) | Record::Rollback(id) => _ = self.transactions.remove(&id),
            _ if !is_new => {}
            Record::Update(add) => {
                if let Some(destination) = add
                    .destination
                    .address()
                    .and_then(|address| self.destinations.get_mut(&address))
                    && let Some(number) = destination.numbers.get(&add.id)
                {
                    destination.messages.insert(*number, at);
                }
            }
            Record::RemoveDestination(destination) => {
                _ = destination
                    .address()
                    .map(|address| self.destinations.remove(&address))
            }
            Record::Subscription(subscription) => self.subscribe(subscription, at),
            _ => {}
        }
    }

    fn commit(&mut self, id: &Transaction, now: Location) {
        for operation in self.transactions.remove(id).unwrap_or_default().operations {
            self.apply(operation, now);
        }
    }

    fn apply(&mut self, operation: Operation, now: Location) {
        match operation {
            Operation::Add {
                to,
                id,
                at,
                has_priorities,
            } => {
                let is_topic = to.kind.is_topic();
                let destination = self.destinations.entry(to).or_default();
                destination.has_priorities |= has_priorities;
                if destination.numbers.contains_key(&id)
                    || is_topic && destination.durables.is_empty()
                {
                    return;
                }
                let number = destination.next_number;
                destination.insert(number, id, at);
                for durable in destination
                    .durables
                    .values_mut()
                    .filter(|durable| durable.since < now)
                {
                    durable.owed.insert(number);
                }
            }
            Operation::Remove { from, id, durable } => {
                let Some(destination) = self.destinations.get_mut(&from) else {
                    return;
                };
                let Some(&number) = destination.numbers.get(&id) else {
                    return;
                };
                if let Some(durable) = durable.and_then(|key| destination.durables.get_mut(&key)) {
                    durable.owed.remove(number);
                }
                if !destination.is_owed(number) {
                    destination.forget(&id);
                }
            }
        }
    }

    /// ActiveMQ writes a subscription again to free its journal file, which changes nothing.
    fn subscribe(&mut self, subscription: Subscription, at: Location) {
        let Some(address) = subscription.destination.address() else {
            return;
        };
        let destination = self.destinations.entry(address).or_default();
        let Some(definition) = subscription.definition else {
            destination.durables.remove(&subscription.key);
            return;
        };
        let inherited = destination
            .durables
            .values()
            .filter(|_| subscription.retroactive)
            .fold(RoaringTreemap::new(), |all, other| all | &other.owed);
        let durable = destination
            .durables
            .entry(subscription.key)
            .or_insert(Durable {
                since: at,
                owed: inherited,
                ..Durable::default()
            });
        durable.definition = definition;
    }
}
