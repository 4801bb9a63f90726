//! Local and XA transactions.
//!
//! A small one waits on the heap, and is appended at commit as one atomic group. A large or
//! prepared one is staged in a private lane; once its commit is logged, its messages move from
//! there in slices, and a crash only interrupts that.

mod resolve;
mod staging;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use resolve::Decision;

use super::consume::{Unacked, extents_of};
use super::core::Core;
use super::identity::Identity;
use super::limits::check_count;
use super::shares::{Lease, Resource};
use super::{
    AckKind, ConnectionId, ConsumerId, Refusal, RefusalKind, Selection, Ticket, TransactionId,
};
use crate::message::Xid;
use crate::store::catalog::Phase;
use crate::store::{CursorId, DestinationId, Extent, Room, Seq, SubscriptionId, Tally};

const MAX_PER_CONNECTION: usize = 10_000;
/// For each of an XA id's two parts. XA itself allows 64.
const MAX_XID_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Local(ConnectionId, u64),
    Xa(Xid),
    /// A local transaction of an earlier run, whose commit is still moving its messages.
    Recovered(SubscriptionId),
}

impl Key {
    fn of(connection: ConnectionId, id: &TransactionId) -> Self {
        match id {
            TransactionId::Local(number) => Self::Local(connection, *number),
            TransactionId::Xa(xid) => Self::Xa(xid.clone()),
        }
    }
}

/// Who hears of the end of a commit: by its ticket, or else as the end of its pending request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiter {
    pub connection: ConnectionId,
    pub ticket: Option<Ticket>,
}

struct Transaction {
    phase: Phase,
    /// While it is open, it ends with this connection.
    connection: Option<ConnectionId>,
    /// The connections that wait for the end of its commit.
    waiting: BTreeSet<Waiter>,
    owner: Option<String>,
    /// The encoded messages that are not staged, each with a length before it.
    buffered: Vec<u8>,
    /// What placing those will take in the log.
    buffered_room: Room,
    staging: Option<CursorId>,
    /// What the further copies of its staged messages will take, beyond the room that those free.
    room_for_copies: Room,
    /// The store keeps that much free, because the commit can no longer be refused.
    has_promise: bool,
    /// What it has on its way to each destination that has a limit, and to all together.
    reserved: BTreeMap<DestinationId, Tally>,
    reserved_in_all: Tally,
    acks: BTreeMap<ConsumerId, Vec<Unacked>>,
    /// These take the place of `acks` if it was prepared before the broker started.
    recovered_acks: Vec<(CursorId, Extent)>,
    has_sent: bool,
    may_be_resent: bool,
    /// Why it can only roll back.
    rollback_only: Option<Refusal>,
    _lease: Lease,
}

impl Transaction {
    fn acknowledged(&self) -> impl Iterator<Item = (CursorId, Extent)> {
        extents_of(self.acks.values().flatten()).chain(self.recovered_acks.iter().copied())
    }

    fn new(phase: Phase, owner: Option<String>, may_be_resent: bool, lease: Lease) -> Self {
        Self {
            phase,
            connection: None,
            waiting: BTreeSet::new(),
            owner,
            buffered: Vec::new(),
            buffered_room: Room::NONE,
            staging: None,
            room_for_copies: Room::NONE,
            has_promise: false,
            reserved: BTreeMap::new(),
            reserved_in_all: Tally::default(),
            acks: BTreeMap::new(),
            recovered_acks: Vec::new(),
            has_sent: false,
            may_be_resent,
            rollback_only: None,
            _lease: lease,
        }
    }
}

#[derive(Default)]
pub struct Transactions {
    by_key: BTreeMap<Key, Transaction>,
    /// Each connection's open transactions.
    open: BTreeMap<ConnectionId, BTreeSet<Key>>,
    /// Those whose staged messages are moving, in the order of their commits.
    committing: VecDeque<Key>,
    buffered_bytes: usize,
}

impl Transactions {
    pub fn count(&self) -> usize {
        self.by_key.len()
    }

    /// Each one's id and owner.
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

    /// The subscription that is owed the messages of an XA transaction, once they are in the log.
    pub fn staging_of(&self, xid: Xid) -> Option<SubscriptionId> {
        Some(self.by_key.get(&Key::Xa(xid))?.staging?.subscription)
    }

    /// The prepared transaction that has acknowledged this message.
    pub fn prepared_holder_of(&self, cursor: CursorId, seq: Seq) -> Option<&Xid> {
        self.by_key.iter().find_map(|(key, transaction)| match key {
            Key::Xa(xid) if transaction.phase == Phase::Prepared => transaction
                .acknowledged()
                .any(|(at, extent)| at == cursor && extent.seqs().contains(&seq))
                .then_some(xid),
            _ => None,
        })
    }

    /// The messages that are in flight because a transaction has acknowledged them.
    pub fn acknowledged(&self) -> impl Iterator<Item = (CursorId, Extent)> {
        self.by_key.values().flat_map(Transaction::acknowledged)
    }

    pub fn begin(
        &mut self,
        core: &mut Core,
        connection: ConnectionId,
        identity: &Identity,
        id: &TransactionId,
    ) -> Result<(), Refusal> {
        let key = Key::of(connection, id);
        if self.by_key.contains_key(&key) {
            return self.find(identity, &key).map(drop);
        }
        if let Key::Xa(xid) = &key
            && xid.global.len().max(xid.branch.len()) > MAX_XID_BYTES
        {
            return Err(RefusalKind::Invalid.because(format!(
                "each part of an XA id has at most {MAX_XID_BYTES} bytes"
            )));
        }
        let open = self.open.entry(connection).or_default();
        check_count(
            open.len(),
            MAX_PER_CONNECTION,
            "open transactions on a connection",
        )?;
        let lease = core.shares.take(
            &core.config,
            identity,
            Resource::Transactions,
            self.by_key.len(),
            1,
        )?;
        let transaction = Transaction::new(
            Phase::Open,
            identity.user().map(Into::into),
            identity.resends,
            lease,
        );
        open.insert(key.clone());
        self.by_key.insert(
            key,
            Transaction {
                connection: Some(connection),
                ..transaction
            },
        );
        Ok(())
    }

    /// Where the consumer's acks in this transaction are kept.
    pub fn acks_of(
        &mut self,
        connection: ConnectionId,
        identity: &Identity,
        id: &TransactionId,
        consumer: ConsumerId,
    ) -> Result<&mut Vec<Unacked>, Refusal> {
        let transaction = self.find(identity, &Key::of(connection, id))?;
        if transaction.phase != Phase::Open {
            return Err(not_open());
        }
        Ok(transaction.acks.entry(consumer).or_default())
    }

    /// Takes a consumer's latest acks out of their open transaction, if it now rejects exactly
    /// those. Some clients acknowledge a message before they hand it over, and only then find that
    /// it has expired or has failed too often.
    pub fn take_back(
        &mut self,
        core: &mut Core,
        consumer: ConsumerId,
        selection: Selection,
        kind: AckKind<'_>,
    ) -> Option<Vec<Unacked>> {
        let (Selection::Range(range), AckKind::Expired | AckKind::Poison { .. }) =
            (selection, kind)
        else {
            return None;
        };
        let connection = core.consumers[consumer].connection();
        self.open.get(&connection)?.iter().find_map(|key| {
            core.work += 1;
            let acks = self.by_key.get_mut(key)?.acks.get_mut(&consumer)?;
            let start = acks.len().checked_sub(range.count.max(1))?;
            range
                .is(acks[start..].iter().map(|it| it.stamp))
                .then(|| acks.split_off(start))
        })
    }

    pub fn set_rollback_only(
        &mut self,
        connection: ConnectionId,
        identity: &Identity,
        id: &TransactionId,
        cause: &Refusal,
    ) {
        if let Ok(transaction) = self.find(identity, &Key::of(connection, id))
            && transaction.phase == Phase::Open
        {
            transaction
                .rollback_only
                .get_or_insert_with(|| cause.clone());
        }
    }

    /// Rolls back what a connection that has ended had open.
    pub fn abandon(&mut self, core: &mut Core, connection: ConnectionId) {
        for key in self.open.remove(&connection).into_iter().flatten() {
            self.roll_back(core, &key, Some(connection));
        }
        for key in &self.committing {
            self.by_key
                .get_mut(key)
                .expect("a committing transaction exists")
                .waiting
                .retain(|waiter| waiter.connection != connection);
        }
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

    fn get_mut(&mut self, key: &Key) -> &mut Transaction {
        self.by_key.get_mut(key).expect("the transaction exists")
    }

    /// From here on the transaction outlives its connection.
    fn set_phase(&mut self, key: &Key, phase: Phase) {
        let transaction = self.get_mut(key);
        transaction.phase = phase;
        if let Some(open) = transaction
            .connection
            .take()
            .and_then(|connection| self.open.get_mut(&connection))
        {
            open.remove(key);
        }
    }

    fn remove(&mut self, core: &mut Core, key: &Key) -> Transaction {
        let transaction = self.by_key.remove(key).expect("the transaction exists");
        self.buffered_bytes -= transaction.buffered.len();
        if let Some(open) = transaction
            .connection
            .and_then(|connection| self.open.get_mut(&connection))
        {
            open.remove(key);
        }
        if transaction.has_promise {
            core.store.release_promise(transaction.room_for_copies);
        }
        transaction
    }
}

fn not_open() -> Refusal {
    RefusalKind::IllegalState.because("the transaction is already prepared or committed")
}
