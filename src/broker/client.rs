//! The handle through which a protocol makes the requests of one connection.
//!
//! By default, whatever a connection is told after a request waits until all that has been logged
//! is durable. The few requests that promise nothing about the disk opt out, here and nowhere else.

use std::rc::Rc;

use super::core::Core;
use super::identity::Identity;
use super::links::{self, ENVELOPES};
use super::subscriptions::durables;
use super::{
    AckKind, Broker, Completion, ConnectionId, ConsumerId, ConsumerSpec, Link, LinkId, Login,
    Refusal, Seen, Selection, Timeout, TransactionId, Vote, consume, destinations, publish,
};
use crate::config::Config;
use crate::message::{Address, Message, Xid};
use crate::store::Revision;
use crate::time::Now;

/// How much costly work one connection's requests may cause in a turn.
const WORK_PER_TURN: usize = 1024;

/// What lasts from one [`Client`] of a connection to the next.
#[derive(Debug)]
pub struct ClientState {
    id: ConnectionId,
    /// What has to be durable before the connection is told anything more.
    unconfirmed: Revision,
    is_waiting: bool,
}

impl ClientState {
    pub fn new(id: ConnectionId) -> Self {
        Self {
            id,
            unconfirmed: Revision::default(),
            is_waiting: false,
        }
    }

    /// Whether a request is pending. The connection makes no other until it is finished.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }
}

pub struct Client<'a> {
    broker: &'a mut Broker,
    state: &'a mut ClientState,
    work_before: usize,
    revision_before: Revision,
}

impl Broker {
    pub fn client<'a>(&'a mut self, state: &'a mut ClientState, now: Now) -> Client<'a> {
        self.core.now = now;
        Client {
            work_before: self.core.work,
            revision_before: self.core.store.revision(),
            broker: self,
            state,
        }
    }
}

/// The connection's standing.
impl Client<'_> {
    pub fn now(&self) -> Now {
        self.broker.core.now
    }

    pub fn config(&self) -> &Config {
        self.broker.config()
    }

    pub fn is_waiting(&self) -> bool {
        self.state.is_waiting
    }

    /// Whether the connection's further requests have to wait for another turn.
    pub fn has_had_its_turn(&self) -> bool {
        self.broker.core.work - self.work_before >= WORK_PER_TURN
    }

    /// Whether the connection's further requests have to wait for the disk. Those who have not
    /// added to the log go on, unless room is being reclaimed.
    pub fn is_throttled(&self) -> bool {
        let store = &self.broker.core.store;
        store.revision() != self.revision_before && store.is_congested()
    }

    /// The fence for what the connection is told now.
    pub fn fence(&mut self) -> Revision {
        let core = &mut self.broker.core;
        core.flush.fence(self.state.unconfirmed, &core.store)
    }

    /// The pending request has finished, and its answer rests on all that was logged meanwhile.
    pub fn resume(&mut self) {
        self.state.is_waiting = false;
        self.durably(|_, _| ());
    }

    /// The connection's output had no room for a delivery, and has some again.
    pub fn resume_output(&mut self) {
        self.broker.core.consumers.unblock(self.state.id);
    }

    fn durably<T>(&mut self, request: impl FnOnce(&mut Broker, ConnectionId) -> T) -> T {
        self.durably_if(true, request)
    }

    fn durably_if<T>(
        &mut self,
        is_promise: bool,
        request: impl FnOnce(&mut Broker, ConnectionId) -> T,
    ) -> T {
        let outcome = request(self.broker, self.state.id);
        if is_promise {
            self.state.unconfirmed = self.broker.core.store.revision();
        }
        outcome
    }

    fn wait_if_pending(
        &mut self,
        outcome: Result<Completion, Refusal>,
    ) -> Result<Completion, Refusal> {
        self.state.is_waiting = outcome == Ok(Completion::Pending);
        outcome
    }

    fn identity(&self) -> Result<Rc<Identity>, Refusal> {
        Ok(self
            .broker
            .core
            .connections
            .logged_in(self.state.id)?
            .identity()
            .clone())
    }

    /// The core, if the consumer is open and is this connection's.
    fn core_for(&mut self, consumer: ConsumerId) -> Option<&mut Core> {
        let core = &mut self.broker.core;
        let is_own = core
            .consumers
            .get(consumer)
            .is_some_and(|it| it.connection() == self.state.id);
        is_own.then_some(core)
    }
}

/// Logging in and out, and destinations.
impl Client<'_> {
    pub fn connect(&mut self, login: Login) -> Result<Completion, Refusal> {
        let outcome = self
            .broker
            .logins
            .begin(&mut self.broker.core, self.state.id, login);
        self.wait_if_pending(outcome)
    }

    /// Ends all that the connection has open. It may log in again afterwards.
    pub fn disconnect(&mut self, seen: Seen) {
        self.state.is_waiting = false;
        self.durably(|broker, id| broker.disconnect(id, seen));
    }

    /// A temporary destination belongs to the connection that creates it.
    pub fn create_destination(&mut self, address: Address<&str>) -> Result<(), Refusal> {
        let identity = self.identity()?;
        self.durably_if(!address.kind.is_temporary(), |broker, id| {
            destinations::create(&mut broker.core, id, &identity, address)
        })
    }

    /// Takes the admin right, or being a temporary destination's owner.
    pub fn delete_destination(&mut self, address: Address<&str>) -> Result<(), Refusal> {
        let identity = self.identity()?;
        self.durably_if(!address.kind.is_temporary(), |broker, id| {
            destinations::delete(&mut broker.core, id, &identity, address)
        })
    }

    /// Starts `Event::Temporary` for this connection, and returns those that exist already.
    pub fn watch_temporaries(&mut self) -> Result<Vec<Address>, Refusal> {
        self.identity()?;
        let core = &mut self.broker.core;
        core.connections.watch_temporaries(self.state.id);
        let existing: Vec<_> = core.destinations.temporaries().collect();
        core.work += existing.len();
        Ok(existing)
    }
}

/// Publishing.
impl Client<'_> {
    /// A producer announces its destination. This checks the name and the right, and creates it.
    pub fn announce_producer(&mut self, to: Address<&str>) -> Result<(), Refusal> {
        let identity = self.identity()?;
        publish::announce_producer(&mut self.broker.core, &identity, to)
    }

    /// A refusal inside a transaction leaves it open; see [`Self::fail_transaction`].
    pub fn publish(
        &mut self,
        to: Address<&str>,
        message: &Message<'_>,
        transaction: Option<&TransactionId>,
    ) -> Result<(), Refusal> {
        let identity = self.identity()?;
        if to == ENVELOPES {
            let envelope = message.body.bytes.unwrap_or_default();
            return self
                .durably(|broker, _| links::take_from_peer(&mut broker.core, &identity, envelope));
        }
        let Broker {
            core, transactions, ..
        } = &mut *self.broker;
        if let Some(transaction) = transaction {
            let id = self.state.id;
            return publish::route(core, &identity, to, message, |core, routed| {
                transactions.stage(core, id, &identity, transaction, routed)
            });
        }
        let placement = publish::publish(core, &identity, to, message)?;
        self.durably_if(
            message.persistent && placement == publish::Placement::Stored,
            |_, _| Ok(()),
        )
    }
}

/// Consuming. A consumer that is closed, or is another connection's, is passed over.
impl Client<'_> {
    pub fn consume(&mut self, spec: ConsumerSpec) -> Result<ConsumerId, Refusal> {
        self.durably_if(spec.durable_name.is_some(), |broker, id| {
            consume::open(&mut broker.core, id, spec)
        })
    }

    pub fn close_consumer(&mut self, consumer: ConsumerId, seen: Seen) {
        if let Some(core) = self.core_for(consumer) {
            consume::close(core, consumer, seen);
        }
    }

    /// Deletes the connection's durable subscription of this name, or the global one.
    pub fn unsubscribe(&mut self, name: &str, is_global: bool) -> Result<(), Refusal> {
        self.durably(|broker, id| durables::unsubscribe(&mut broker.core, id, name, is_global))
    }

    pub fn set_prefetch(&mut self, consumer: ConsumerId, prefetch: u32) {
        if let Some(core) = self.core_for(consumer) {
            core.consumers.set_prefetch(consumer, prefetch);
        }
    }

    /// Asks for `credit` messages beyond the prefetch, in place of any that are still asked for.
    pub fn pull(&mut self, consumer: ConsumerId, credit: u32, timeout: Timeout) {
        if let Some(core) = self.core_for(consumer) {
            core.consumers
                .pull(consumer, credit, timeout.deadline(core.now));
        }
    }

    /// Only `AckKind::Consumed` takes part in a transaction.
    pub fn acknowledge(
        &mut self,
        consumer: ConsumerId,
        selection: Selection,
        kind: AckKind<'_>,
        transaction: Option<&TransactionId>,
    ) -> Result<(), Refusal> {
        let Some(core) = self.core_for(consumer) else {
            return Ok(());
        };
        match (kind, transaction) {
            (AckKind::Received, _) => consume::acknowledge(core, consumer, selection, kind),
            (AckKind::Consumed, Some(transaction)) => {
                let identity = self.identity()?;
                let Broker {
                    core, transactions, ..
                } = &mut *self.broker;
                let acknowledged =
                    transactions.acks_of(self.state.id, &identity, transaction, consumer)?;
                core.consumers.release(consumer, selection, acknowledged);
                Ok(())
            }
            _ => self.durably(|broker, _| {
                consume::acknowledge(&mut broker.core, consumer, selection, kind)
            }),
        }
    }
}

/// Transactions.
impl Client<'_> {
    /// Joins an XA transaction that is already known, as a client does to resume or replay it.
    pub fn begin(&mut self, transaction: &TransactionId) -> Result<(), Refusal> {
        let identity = self.identity()?;
        self.broker
            .transactions
            .begin(&mut self.broker.core, self.state.id, &identity, transaction)
    }

    /// For a refusal that the client was not waiting to hear. The transaction can then only roll back.
    pub fn fail_transaction(&mut self, transaction: &TransactionId, cause: &Refusal) {
        if let Ok(identity) = self.identity() {
            self.broker.transactions.set_rollback_only(
                self.state.id,
                &identity,
                transaction,
                cause,
            );
        }
    }

    pub fn prepare(&mut self, transaction: &TransactionId) -> Result<Vote, Refusal> {
        let identity = self.identity()?;
        self.durably(|broker, id| {
            broker
                .transactions
                .prepare(&mut broker.core, id, &identity, transaction)
        })
    }

    /// One-phase or two-phase. It is pending while a large transaction's messages take their places.
    pub fn commit(&mut self, transaction: &TransactionId) -> Result<Completion, Refusal> {
        let identity = self.identity()?;
        let outcome = self.durably(|broker, id| {
            broker
                .transactions
                .commit(&mut broker.core, id, &identity, transaction)
        });
        self.wait_if_pending(outcome)
    }

    /// Also serves XA's forget.
    pub fn rollback(&mut self, transaction: &TransactionId) -> Result<(), Refusal> {
        let identity = self.identity()?;
        self.durably(|broker, id| {
            broker
                .transactions
                .rollback(&mut broker.core, id, &identity, transaction)
        })
    }

    /// The prepared transactions that this connection may resolve.
    pub fn recover(&mut self) -> Result<Vec<Xid>, Refusal> {
        let identity = self.identity()?;
        self.broker.core.work += self.broker.transactions.count();
        let own = self
            .broker
            .transactions
            .prepared()
            .filter(|(_, owner)| identity.may_act_for(*owner));
        Ok(own.map(|(xid, _)| xid.clone()).collect())
    }
}

/// For the connection of a link to another broker.
impl Client<'_> {
    pub fn link(&self, link: LinkId) -> &Link {
        &self.broker.links()[link.0]
    }

    /// The other side is ready. Deliveries come from now on; those from topics come in log order,
    /// and only once they are durable.
    pub fn open_link(&mut self, link: LinkId, login: Login) -> Result<(), Refusal> {
        links::open(&mut self.broker.core, link, self.state.id, login)
    }

    pub fn count_sent(&mut self, link: LinkId) {
        self.broker.core.links.count_sent(link);
    }

    /// After a refusal the envelope has to be offered again, before any later one.
    pub fn take_from_backbone(&mut self, link: LinkId, envelope: &[u8]) -> Result<(), Refusal> {
        self.durably(|broker, _| links::take_from_backbone(&mut broker.core, link, envelope))
    }

    /// A repeat is known by its id and destination. After a refusal it has to be offered again.
    pub fn take_from_bridge(
        &mut self,
        link: LinkId,
        to: Address<&str>,
        message: &Message<'_>,
    ) -> Result<(), Refusal> {
        self.durably(|broker, _| links::take_from_bridge(&mut broker.core, link, to, message))
    }
}
