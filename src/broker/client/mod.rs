//! The handle through which a protocol makes the requests of one connection.
//!
//! By default, whatever a connection is told after a request waits until all that has been logged
//! is durable. The few requests that promise nothing about the disk opt out, here and nowhere else.

mod links;
mod sessions;
mod transactions;

use std::rc::Rc;

use super::core::Core;
use super::identity::{ClientDigest, Identity};
use super::links::ENVELOPES;
use super::publish::schedule::management::{self, MANAGEMENT};
use super::sending::{self, SendRequest, Sequel};
use super::subscriptions::durables;
use super::{
    AckKind, Broker, Completion, ConnectionId, ConsumerId, ConsumerSpec, Login, Refusal, Seen,
    Selection, Timeout, TransactionId, consume, destinations, publish,
};
use super::{WatchId, advisories, audit};
use crate::auth::Right;
use crate::config::Config;
use crate::message::{Address, Message};
use crate::store::Revision;
use crate::store::catalog::Durable;
use crate::time::Now;

/// How much costly work one connection's requests may cause in a turn.
const WORK_PER_TURN: usize = 1024;
/// A burst of sends takes several turns, so that the flush of the first ones runs beside the rest.
const SEND_WORK: usize = 4;

/// What lasts from one [`Client`] of a connection to the next.
#[derive(Debug)]
pub struct ClientState {
    id: ConnectionId,
    /// What has to be durable before the connection is told anything more.
    awaited_revision: Revision,
    is_waiting: bool,
    certificate_subject: Option<String>,
}

impl ClientState {
    pub fn new(id: ConnectionId) -> Self {
        Self {
            id,
            awaited_revision: Revision::default(),
            is_waiting: false,
            certificate_subject: None,
        }
    }

    /// The connection is told nothing more until this revision is durable.
    pub fn await_revision(&mut self, revision: Revision) {
        self.awaited_revision = self.awaited_revision.max(revision);
    }

    pub fn certify(&mut self, subject: Option<String>) {
        self.certificate_subject = subject;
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

    /// Whether so many of its sends wait for room that it makes no request until one is resolved.
    pub fn is_backed_up(&self) -> bool {
        self.broker.blocked.is_backed_up(self.state.id)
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

    /// Logs something that the client has done wrong, at a rate that cannot flood the log.
    pub fn warn(&mut self, warning: std::fmt::Arguments<'_>) {
        let core = &mut self.broker.core;
        core.warnings.log("clients", warning, core.now);
    }

    /// Identifies the messages of this connection's client ID, for `noLocal`.
    pub fn digest(&self) -> ClientDigest {
        ClientDigest::of(self.identity().map_or(0, |identity| identity.digest))
    }

    /// The fence for what the connection is told now. Asking for it brings the flush about.
    pub fn request_fence(&mut self) -> Revision {
        let core = &mut self.broker.core;
        core.flush.fence(self.state.awaited_revision, &core.store)
    }

    /// The pending request has finished, and its answer rests on all that was logged meanwhile.
    pub fn resume(&mut self) {
        self.state.is_waiting = false;
        self.await_flush();
    }

    /// The connection's output had no room for a delivery, and has some again.
    pub fn resume_output(&mut self) {
        self.broker.core.consumers.unblock(self.state.id);
    }

    /// What the connection is told from now on waits for all that has been logged.
    fn await_flush(&mut self) {
        self.state.awaited_revision = self.broker.core.store.revision();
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
            self.await_flush();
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

    /// Records a refusal of a right.
    fn audited<T>(&mut self, outcome: Result<T, Refusal>) -> Result<T, Refusal> {
        if let Err(refusal) = &outcome
            && let Ok(identity) = self.identity()
        {
            audit::note_refusal(
                &mut self.broker.core,
                identity.user(),
                identity.peer,
                refusal,
            );
        }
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
        let outcome = self.broker.logins.begin(
            &mut self.broker.core,
            self.state.id,
            Login {
                certificate_subject: self.state.certificate_subject.clone(),
                ..login
            },
        );
        self.wait_if_pending(outcome)
    }

    /// Ends all that the connection has open. It may log in again afterwards.
    pub fn disconnect(&mut self, seen: Seen) {
        self.state.is_waiting = false;
        self.durably(|broker, id| broker.disconnect(id, seen));
    }

    /// Ends a login that has only tried a password, so that the connection can log in with a client
    /// ID.
    pub fn log_out_to_log_in(&mut self) {
        self.broker.disconnect(self.state.id, Seen::Nothing);
    }

    /// A temporary destination belongs to the connection that creates it.
    pub fn create_destination(&mut self, address: Address<&str>) -> Result<(), Refusal> {
        let identity = self.identity()?;
        let outcome = self.durably_if(!address.kind.is_temporary(), |broker, id| {
            destinations::create(&mut broker.core, id, &identity, address)
        });
        self.audited(outcome)
    }

    /// Takes the admin right, or being a temporary destination's owner.
    pub fn delete_destination(&mut self, address: Address<&str>) -> Result<(), Refusal> {
        let identity = self.identity()?;
        let outcome = self.durably_if(!address.kind.is_temporary(), |broker, id| {
            destinations::delete(&mut broker.core, id, &identity, address)
        });
        self.audited(outcome)
    }

    /// Starts `Event::Advisory` for these advisory topics, first for all that exists already.
    pub fn watch(&mut self, topics: Address<&str>) -> Result<WatchId, Refusal> {
        self.identity()?;
        destinations::checked_parts(topics, &Identity::default(), Right::Subscribe).map(drop)?;
        advisories::watch(&mut self.broker.core, self.state.id, topics)
    }

    pub fn unwatch(&mut self, watch: WatchId) {
        if self
            .broker
            .core
            .connections
            .forget_watch(self.state.id, watch)
        {
            self.broker.core.watchers.unwatch(watch);
        }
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
        if to == MANAGEMENT {
            return Ok(());
        }
        let outcome = publish::announce_producer(&mut self.broker.core, &identity, to);
        self.audited(outcome)
    }

    /// A refusal inside a transaction leaves it open; see [`Self::fail_transaction`]. A send that
    /// has to wait for room is deferred, and never pending.
    pub fn publish(
        &mut self,
        to: Address<&str>,
        message: &Message<'_>,
        transaction: Option<&TransactionId>,
    ) -> Result<Completion, Refusal> {
        self.send(SendRequest {
            to,
            message,
            transaction,
            note: None,
        })
    }

    /// Publishes, and in the same atomic group gives the connection's session an empty note of this
    /// name.
    pub fn publish_with_note(
        &mut self,
        to: Address<&str>,
        message: &Message<'_>,
        note: &str,
    ) -> Result<Completion, Refusal> {
        self.send(SendRequest {
            to,
            message,
            transaction: None,
            note: Some(note),
        })
    }

    /// It is pending until none of the connection's sends waits for room. A goodbye comes after
    /// this.
    pub fn finish_sends(&mut self) -> Completion {
        self.state.is_waiting = self.broker.blocked.holds(self.state.id, None);
        if !self.state.is_waiting {
            return Completion::Done;
        }
        self.broker.blocked.follow(self.state.id, Sequel::Finish);
        Completion::Pending
    }

    fn send(&mut self, request: SendRequest<'_>) -> Result<Completion, Refusal> {
        self.broker.core.work += SEND_WORK;
        let (id, identity) = (self.state.id, self.identity()?);
        let Broker {
            core,
            transactions,
            blocked,
            ..
        } = &mut *self.broker;
        let outcome = match request.to {
            ENVELOPES => {
                let envelope = request.message.body.bytes.unwrap_or_default();
                self.durably(|broker, _| {
                    super::links::take_from_peer(&mut broker.core, &identity, envelope)
                })
                .map(|()| Completion::Done)
            }
            MANAGEMENT => {
                management::request(core, id, &identity, request.message).map(Completion::Deferred)
            }
            to => match blocked.patience_at(to) {
                Some(patience) => blocked
                    .add(core, id, &identity, request, patience)
                    .map(Completion::Deferred),
                None => match sending::send(core, transactions, id, &identity, request) {
                    Ok(placement) => self.durably_if(
                        request.message.persistent && placement == publish::Placement::Stored,
                        |_, _| Ok(Completion::Done),
                    ),
                    Err(Refusal {
                        patience: Some(patience),
                        ..
                    }) => blocked
                        .add(core, id, &identity, request, patience)
                        .map(Completion::Deferred),
                    Err(refusal) => Err(refusal),
                },
            },
        };
        if outcome.is_err() {
            self.broker.core.unstored.count_refusal();
        }
        self.audited(outcome)
    }
}

/// Consuming. A consumer that is closed, or is another connection's, is passed over.
impl Client<'_> {
    pub fn consume(&mut self, spec: ConsumerSpec) -> Result<ConsumerId, Refusal> {
        let outcome = self.durably_if(spec.durable_name.is_some(), |broker, id| {
            consume::open(&mut broker.core, id, spec)
        });
        self.audited(outcome)
    }

    pub fn close_consumer(&mut self, consumer: ConsumerId, seen: Seen) {
        if let Some(core) = self.core_for(consumer) {
            consume::close(core, consumer, seen);
        }
    }

    /// Deletes the connection's durable subscription of this name, or the global one.
    pub fn unsubscribe(&mut self, name: &str, is_global: bool) -> Result<(), Refusal> {
        let outcome =
            self.durably(|broker, id| durables::unsubscribe(&mut broker.core, id, name, is_global));
        self.audited(outcome)
    }

    /// The definition of the connection's durable subscription of this name, or of the global one.
    pub fn look_up_durable(&mut self, name: &str, is_global: bool) -> Result<Durable, Refusal> {
        let outcome = durables::look_up(&self.broker.core, self.state.id, name, is_global);
        self.audited(outcome)
    }

    /// Changes what the protocol keeps with the consumer's durable, if it has one.
    pub fn set_options(&mut self, consumer: ConsumerId, options: &[u8]) {
        if let Some(consume::Role::Durable(id)) = self
            .core_for(consumer)
            .map(|core| core.consumers[consumer].role())
        {
            self.durably(|broker, _| {
                durables::change(&mut broker.core, id, |durable| {
                    durable.options = options.into()
                })
            });
        }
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
        core.work += 1;
        match (kind, transaction) {
            (AckKind::Received | AckKind::Retried, _) => {
                consume::acknowledge(core, consumer, selection, kind)
            }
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
                let core = &mut broker.core;
                match broker
                    .transactions
                    .take_back(core, consumer, selection, kind)
                {
                    Some(mut taken) => consume::conclude(core, consumer, &mut taken, kind),
                    None => consume::acknowledge(core, consumer, selection, kind),
                }
            }),
        }
    }
}
