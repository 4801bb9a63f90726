//! Local and XA transactions.
//!
//! A small one waits on the heap, and is appended at commit as one atomic group. A large or
//! prepared one is staged in a private lane; once its commit is logged, its messages move from
//! there in slices, and a crash only interrupts that.

mod moving;
mod resolve;
mod staging;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::connections::Identity;
use super::consume::Held;
use super::limits::check_count;
use super::{Broker, ConnectionId, ConsumerId, Refusal, RefusalKind, TransactionId};
use crate::message::Xid;
use crate::store::catalog::Phase;
use crate::store::{CursorId, DestinationId, Extent, Tally};

const MAX_TRANSACTIONS: usize = 100_000;
/// For each of an XA id's two parts. XA itself allows 64.
const MAX_XID_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Local(ConnectionId, u64),
    Xa(Xid),
}

impl Key {
    fn of(connection: ConnectionId, id: &TransactionId) -> Self {
        match id {
            TransactionId::Local(number) => Self::Local(connection, *number),
            TransactionId::Xa(xid) => Self::Xa(xid.clone()),
        }
    }
}

struct Transaction {
    phase: Phase,
    /// While it is open, it ends with this connection.
    connection: Option<ConnectionId>,
    /// The connections that wait for the end of its commit.
    waiting: BTreeSet<ConnectionId>,
    owner: Option<String>,
    /// Encoded messages that are not staged, each with a length before it.
    buffered: Vec<u8>,
    /// More than placing those will take in the log.
    buffered_bound: usize,
    staging: Option<CursorId>,
    /// What it has on its way to each destination that has a limit.
    promised: BTreeMap<DestinationId, Tally>,
    /// What it has on its way to all destinations together.
    promised_in_all: Tally,
    acks: BTreeMap<ConsumerId, Vec<Held>>,
    /// In place of `acks`, if it was prepared before the broker started.
    recovered_acks: Vec<(CursorId, Extent)>,
    has_sent: bool,
    may_be_resent: bool,
    /// Why it can only roll back.
    doom: Option<Refusal>,
}

impl Transaction {
    fn new(phase: Phase, owner: Option<String>, may_be_resent: bool) -> Self {
        Self {
            phase,
            connection: None,
            waiting: BTreeSet::new(),
            owner,
            buffered: Vec::new(),
            buffered_bound: 0,
            staging: None,
            promised: BTreeMap::new(),
            promised_in_all: Tally::default(),
            acks: BTreeMap::new(),
            recovered_acks: Vec::new(),
            has_sent: false,
            may_be_resent,
            doom: None,
        }
    }
}

#[derive(Default)]
pub struct Transactions {
    by_key: BTreeMap<Key, Transaction>,
    open: BTreeSet<(ConnectionId, Key)>,
    /// Those whose staged messages are moving, in the order of their commits.
    committing: VecDeque<Key>,
    buffered_bytes: usize,
}

impl Transactions {
    pub fn prepared(&self) -> impl Iterator<Item = (&Xid, Option<&str>)> {
        self.by_key
            .iter()
            .filter_map(|(key, transaction)| match key {
                Key::Xa(xid) if transaction.phase == Phase::Prepared => {
                    Some((xid, transaction.owner.as_deref()))
                }
                _ => None,
            })
    }

    pub fn recovered_acks(&self) -> impl Iterator<Item = (CursorId, Extent)> {
        self.by_key
            .values()
            .flat_map(|transaction| transaction.recovered_acks.iter().copied())
    }

    pub fn acks_of(
        &mut self,
        connection: ConnectionId,
        identity: &Identity,
        id: &TransactionId,
    ) -> Result<&mut BTreeMap<ConsumerId, Vec<Held>>, Refusal> {
        let transaction = self.find(identity, &Key::of(connection, id))?;
        (transaction.phase == Phase::Open)
            .then_some(&mut transaction.acks)
            .ok_or_else(not_open)
    }

    /// Another user's transaction is as good as unknown.
    fn find(&mut self, identity: &Identity, key: &Key) -> Result<&mut Transaction, Refusal> {
        let found = self
            .by_key
            .get_mut(key)
            .filter(|found| identity.may_act_for(found.owner.as_deref()));
        found.ok_or_else(|| {
            RefusalKind::UnknownTransaction.because("the transaction has not begun, or has ended")
        })
    }

    fn take(&mut self, key: &Key) -> Option<Transaction> {
        let mut transaction = self.by_key.remove(key)?;
        self.buffered_bytes -= transaction.buffered.len();
        if let Some(connection) = transaction.connection.take() {
            self.open.remove(&(connection, key.clone()));
        }
        Some(transaction)
    }
}

fn not_open() -> Refusal {
    RefusalKind::IllegalState.because("the transaction is already prepared or committed")
}

impl Broker {
    /// Joins an XA transaction that is already known, as a client does to resume or replay it.
    pub fn begin(&mut self, connection: ConnectionId, id: &TransactionId) -> Result<(), Refusal> {
        let identity = &self.connections.logged_in(connection)?.identity;
        let (transactions, key) = (&mut self.transactions, Key::of(connection, id));
        if transactions.by_key.contains_key(&key) {
            return transactions.find(identity, &key).map(drop);
        }
        if let Key::Xa(xid) = &key
            && xid.global.len().max(xid.branch.len()) > MAX_XID_BYTES
        {
            return Err(RefusalKind::Invalid.because(format!(
                "each part of an XA id has at most {MAX_XID_BYTES} bytes"
            )));
        }
        check_count(transactions.by_key.len(), MAX_TRANSACTIONS, "transactions")?;
        let transaction = Transaction::new(
            Phase::Open,
            identity.user().map(Into::into),
            identity.resends,
        );
        transactions.open.insert((connection, key.clone()));
        transactions.by_key.insert(
            key,
            Transaction {
                connection: Some(connection),
                ..transaction
            },
        );
        Ok(())
    }

    /// For a refusal that the client was not waiting to hear: the transaction can only roll back.
    pub fn fail_transaction(
        &mut self,
        connection: ConnectionId,
        id: &TransactionId,
        cause: &Refusal,
    ) {
        if let Some(client) = self.connections.get(connection)
            && let Ok(transaction) = self
                .transactions
                .find(&client.identity, &Key::of(connection, id))
            && transaction.phase == Phase::Open
        {
            transaction.doom.get_or_insert_with(|| cause.clone());
        }
    }

    /// The prepared transactions that this connection may resolve.
    pub fn recover(&self, connection: ConnectionId) -> Vec<Xid> {
        let Some(client) = self.connections.get(connection) else {
            return Vec::new();
        };
        let own = self
            .transactions
            .prepared()
            .filter(|(_, owner)| client.identity.may_act_for(*owner));
        own.map(|(xid, _)| xid.clone()).collect()
    }

    pub(super) fn abandon_transactions(&mut self, connection: ConnectionId) {
        let first = (connection, Key::Local(ConnectionId(0), 0));
        while let Some((_, key)) = self
            .transactions
            .open
            .range(&first..)
            .next()
            .filter(|open| open.0 == connection)
            .cloned()
        {
            self.roll_back(&key);
        }
        for key in &self.transactions.committing {
            if let Some(transaction) = self.transactions.by_key.get_mut(key) {
                transaction.waiting.remove(&connection);
            }
        }
    }
}
