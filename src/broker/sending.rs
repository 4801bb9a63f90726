//! A connection's sends, and those that wait for room at a limit with `overflow = "block"`.
//!
//! A send that waits is kept here, so that its connection's other requests get through. Later sends
//! to the same address wait behind it, and so does its transaction's commit.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use super::connections::Notice;
use super::core::Core;
use super::destinations::checked_parts;
use super::identity::Identity;
use super::publish::{self, Placement};
use super::transaction::{Transactions, Waiter};
use super::{Completion, ConnectionId, Refusal, Ticket, TransactionId, sessions};
use crate::auth::Right;
use crate::config::format_duration;
use crate::message::{Address, Message};
use crate::store::{Revision, Store};
use crate::time::Moment;

/// A connection that has this much waiting is not read any further, nor is any that has some
/// waiting while all together have that much.
const MAX_BYTES_EACH: usize = 16 << 20;
const MAX_BYTES: usize = 256 << 20;
/// What a waiting send takes beyond its message.
const OVERHEAD: usize = 256;
const RETRIES_PER_TURN: usize = 256;

#[derive(Clone, Copy)]
pub struct SendRequest<'a> {
    pub to: Address<&'a str>,
    pub message: &'a Message<'a>,
    pub transaction: Option<&'a TransactionId>,
    /// The connection's session gets a note of this name, in one atomic group with the message.
    pub note: Option<&'a str>,
}

/// Publishes the message, or adds it to its transaction.
pub fn send(
    core: &mut Core,
    transactions: &mut Transactions,
    connection: ConnectionId,
    identity: &Identity,
    request: SendRequest<'_>,
) -> Result<Placement, Refusal> {
    let SendRequest {
        to,
        message,
        transaction,
        note,
    } = request;
    match (transaction, note) {
        (Some(id), _) => {
            publish::route(core, identity, to, message, |core, routed| {
                transactions.stage(core, connection, identity, id, routed)
            })?;
            Ok(Placement::Unstored)
        }
        (None, None) => publish::publish(core, identity, to, message),
        (None, Some(note)) => {
            sessions::make_room_for_note(core, note.len())?;
            Store::atomically(core, |core| {
                publish::publish(core, identity, to, message)?;
                sessions::write_note(core, connection, note, Some(&[]));
                Ok(Placement::Stored)
            })
        }
    }
}

struct BlockedSend {
    connection: ConnectionId,
    ticket: Ticket,
    encoded: Vec<u8>,
    transaction: Option<TransactionId>,
    note: Option<String>,
    patience: Duration,
    deadline: Moment,
}

/// What follows once certain sends of a connection no longer wait.
pub enum Sequel {
    Commit(TransactionId, Ticket),
    /// The ticket is resolved.
    Resolve(TransactionId, Ticket),
    /// This follows all the connection's sends: its pending request finishes.
    Finish,
}

#[derive(Default)]
struct Sender {
    bytes: usize,
    /// How many of the sends belong to each transaction.
    transactions: BTreeMap<TransactionId, usize>,
    sequels: Vec<Sequel>,
}

#[derive(Default)]
pub struct BlockedSends {
    queues: BTreeMap<Address, VecDeque<BlockedSend>>,
    senders: BTreeMap<ConnectionId, Sender>,
    bytes: usize,
    /// There can be no more room until the store has changed again. `None` asks for a retry anyway.
    retried_at: Option<Revision>,
}

impl BlockedSends {
    /// The patience of the sends that already wait for this address, if any do.
    pub fn patience_at(&self, to: Address<&str>) -> Option<Duration> {
        if self.queues.is_empty() {
            None
        } else {
            Some(self.queues.get(&to.owned())?.back()?.patience)
        }
    }

    pub fn is_backed_up(&self, connection: ConnectionId) -> bool {
        self.bytes > 0
            && self
                .senders
                .get(&connection)
                .is_some_and(|sender| sender.bytes > MAX_BYTES_EACH || self.bytes > MAX_BYTES)
    }

    /// Whether a send of the connection waits: any, or one of this transaction.
    pub fn holds(&self, connection: ConnectionId, transaction: Option<&TransactionId>) -> bool {
        self.senders
            .get(&connection)
            .is_some_and(|sender| transaction.is_none_or(|id| sender.transactions.contains_key(id)))
    }

    /// The connection [`holds`](Self::holds) a send that this has to follow.
    pub fn follow(&mut self, connection: ConnectionId, sequel: Sequel) {
        self.senders
            .get_mut(&connection)
            .expect("a send waits")
            .sequels
            .push(sequel);
    }

    pub fn add(
        &mut self,
        core: &mut Core,
        connection: ConnectionId,
        identity: &Identity,
        request: SendRequest<'_>,
        patience: Duration,
    ) -> Result<Ticket, Refusal> {
        checked_parts(request.to, identity, Right::Publish).map(drop)?;
        let (mut encoded, ticket) = (Vec::new(), core.connections.issue_ticket());
        request.message.encode(&mut encoded);
        let sender = self.senders.entry(connection).or_default();
        sender.bytes += encoded.len() + OVERHEAD;
        self.bytes += encoded.len() + OVERHEAD;
        if let Some(id) = request.transaction {
            *sender.transactions.entry(id.clone()).or_default() += 1;
        }
        self.queues
            .entry(request.to.owned())
            .or_default()
            .push_back(BlockedSend {
                connection,
                ticket,
                encoded,
                transaction: request.transaction.cloned(),
                note: request.note.map(Into::into),
                patience,
                deadline: core.now.mono.after(patience),
            });
        Ok(ticket)
    }

    /// Drops the connection's sends, or those of one of its transactions. None was confirmed.
    pub fn abandon(
        &mut self,
        core: &mut Core,
        transactions: &mut Transactions,
        connection: ConnectionId,
        transaction: Option<&TransactionId>,
    ) {
        if !self.holds(connection, transaction) {
            return;
        }
        let is_abandoned = |send: &BlockedSend| {
            send.connection == connection
                && transaction.is_none_or(|id| send.transaction.as_ref() == Some(id))
        };
        let mut abandoned = Vec::new();
        self.queues.retain(|_, queue| {
            let (gone, kept): (VecDeque<_>, _) =
                std::mem::take(queue).into_iter().partition(is_abandoned);
            abandoned.extend(gone);
            *queue = kept;
            !queue.is_empty()
        });
        self.retried_at = None;
        for send in abandoned {
            self.resolve(core, transactions, send, Ok(()));
        }
    }

    pub fn deadline(&self, store: &Store) -> Moment {
        let heads = self.queues.values().filter_map(VecDeque::front);
        heads
            .map(|send| {
                if self.retried_at == Some(store.revision()) {
                    send.deadline
                } else {
                    Moment::ORIGIN
                }
            })
            .min()
            .unwrap_or(Moment::NEVER)
    }

    pub fn retry(&mut self, core: &mut Core, transactions: &mut Transactions) {
        if self.deadline(&core.store) > core.now.mono || core.store.is_congested() {
            return;
        }
        let mut is_through = true;
        let share = RETRIES_PER_TURN.div_ceil(self.queues.len());
        for to in Vec::from_iter(self.queues.keys().cloned()) {
            is_through &= !(0..share).all(|_| self.retry_first(core, transactions, &to));
        }
        self.retried_at = is_through.then(|| core.store.revision());
    }

    /// Returns whether the first send for the address has been resolved.
    fn retry_first(
        &mut self,
        core: &mut Core,
        transactions: &mut Transactions,
        to: &Address,
    ) -> bool {
        let Some((queue, first)) = self
            .queues
            .get_mut(to)
            .and_then(|queue| queue.pop_front().map(|first| (queue, first)))
        else {
            return false;
        };
        let identity = identity_of(core, first.connection);
        let message = &Message::decode(&first.encoded).expect("it was encoded from a message");
        let request = SendRequest {
            to: to.borrowed(),
            message,
            transaction: first.transaction.as_ref(),
            note: first.note.as_deref(),
        };
        let outcome = match send(core, transactions, first.connection, &identity, request) {
            Err(refusal) if refusal.patience.is_some() && core.now.mono < first.deadline => {
                queue.push_front(first);
                return false;
            }
            Err(refusal) if refusal.patience.is_some() => Err(refusal.kind.because(format!(
                "{refusal}, and had no room within {}",
                format_duration(first.patience)
            ))),
            outcome => outcome.map(drop),
        };
        if queue.is_empty() {
            self.queues.remove(to);
        }
        if let Err(refusal) = &outcome {
            core.unstored.count_refusal();
            first.transaction.iter().for_each(|id| {
                transactions.set_rollback_only(first.connection, &identity, id, refusal)
            });
        }
        self.resolve(core, transactions, first, outcome);
        true
    }

    fn resolve(
        &mut self,
        core: &mut Core,
        transactions: &mut Transactions,
        send: BlockedSend,
        outcome: Result<(), Refusal>,
    ) {
        let connection = send.connection;
        let sender = self.senders.get_mut(&connection).expect("a send waited");
        sender.bytes -= send.encoded.len() + OVERHEAD;
        self.bytes -= send.encoded.len() + OVERHEAD;
        if let Some(count) = send
            .transaction
            .and_then(|id| sender.transactions.get_mut(&id))
        {
            *count -= 1;
            sender.transactions.retain(|_, count| *count > 0);
        }
        let is_due = |sequel: &mut Sequel| match sequel {
            Sequel::Commit(id, _) | Sequel::Resolve(id, _) => !sender.transactions.contains_key(id),
            Sequel::Finish => sender.bytes == 0,
        };
        let due: Vec<_> = sender.sequels.extract_if(.., is_due).collect();
        if sender.bytes == 0 {
            self.senders.remove(&connection);
        }
        if core.connections.get(connection).is_some() {
            core.connections
                .notify(connection, Notice::Resolved(send.ticket, outcome));
            due.into_iter()
                .for_each(|sequel| sequel.run(core, transactions, connection));
        }
    }
}

impl Sequel {
    fn run(self, core: &mut Core, transactions: &mut Transactions, connection: ConnectionId) {
        let notice = match self {
            Self::Finish => Notice::Finished(Ok(())),
            Self::Resolve(_, ticket) => Notice::Resolved(ticket, Ok(())),
            Self::Commit(id, ticket) => {
                let identity = identity_of(core, connection);
                match transactions.commit(
                    core,
                    Waiter {
                        connection,
                        ticket: Some(ticket),
                    },
                    &identity,
                    &id,
                ) {
                    Ok(Completion::Pending) => return,
                    outcome => Notice::Resolved(ticket, outcome.map(drop)),
                }
            }
        };
        core.connections.notify(connection, notice);
    }
}

fn identity_of(core: &Core, connection: ConnectionId) -> Rc<Identity> {
    core.connections
        .get(connection)
        .expect("a connection's sends end with it")
        .identity()
        .clone()
}
