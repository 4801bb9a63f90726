//! Destinations, subscriptions, dispatch and transactions: what is owed, and what settles it.
//!
//! The interface only; the bodies follow with the store.
#![allow(unused_variables)]

mod events;
mod refusal;
mod requests;

use std::path::Path;

pub use events::{Delivery, Event, Outlet};
pub use refusal::{Refusal, RefusalKind};
pub use requests::*;

use crate::message::{Address, Message, Timestamp, Xid};

pub struct Broker;

/// For the server. After an `Err` from any of these, it stops without writing to any socket.
impl Broker {
    /// Locks and recovers the store in `data`; `None` keeps it in memory. Will take `&Config` too.
    pub fn open(data: Option<&Path>, now: Timestamp) -> std::io::Result<Self> {
        unimplemented!()
    }
    /// After the turn's reads: sends events and deliveries, up to a budget, and hands the turn's
    /// records to the operating system. No socket is written before this.
    pub fn dispatch(&mut self, outlet: &mut dyn Outlet, now: Timestamp) -> std::io::Result<()> {
        unimplemented!()
    }
    /// Whether held output, or the passing of time, calls for a flush in this turn.
    pub fn wants_flush(&self, now: Timestamp) -> bool {
        unimplemented!()
    }
    /// After it, held output may be written.
    pub fn flush(&mut self) -> std::io::Result<()> {
        unimplemented!()
    }
    /// One bounded slice, last in the turn.
    pub fn upkeep(&mut self, now: Timestamp) -> std::io::Result<()> {
        unimplemented!()
    }
    /// When the next turn is due even without input: at once if it is not in the future.
    pub fn deadline(&self) -> Timestamp {
        unimplemented!()
    }
    /// A connection that had no room has some again.
    pub fn resume_output(&mut self, connection: ConnectionId) {
        unimplemented!()
    }
    /// What an operator should know is wrong: damage, a full disk. Empty when healthy.
    pub fn problems(&self) -> Vec<String> {
        unimplemented!()
    }
    /// The last flush, after every connection was disconnected.
    pub fn close(self, now: Timestamp) -> std::io::Result<()> {
        unimplemented!()
    }
}

/// For protocols.
impl Broker {
    /// Pending while a password is checked, or while a client ID's holder may be about to leave.
    pub fn connect(
        &mut self,
        connection: ConnectionId,
        login: Login,
        now: Timestamp,
    ) -> Result<Progress, Refusal> {
        unimplemented!()
    }
    /// Ends the connection's consumers, open transactions and temporary destinations, and frees its
    /// client ID. Harmless for an unknown connection. The id may connect again.
    pub fn disconnect(&mut self, connection: ConnectionId, seen: Seen, now: Timestamp) {
        unimplemented!()
    }
    /// Call before confirming anything to a client. If true, its output is held for the flush.
    #[must_use]
    pub fn confirm(&mut self, connection: ConnectionId) -> bool {
        unimplemented!()
    }
    /// A refusal inside a transaction leaves it open; see `fail_transaction`.
    pub fn publish(
        &mut self,
        connection: ConnectionId,
        to: Address<&str>,
        message: &Message<'_>,
        transaction: Option<&TransactionId>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        unimplemented!()
    }
    /// A producer announces its destination: checks the name and the right, and creates it.
    pub fn announce_producer(
        &mut self,
        connection: ConnectionId,
        to: Address<&str>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        unimplemented!()
    }
    pub fn consume(
        &mut self,
        connection: ConnectionId,
        spec: ConsumerSpec,
        now: Timestamp,
    ) -> Result<ConsumerId, Refusal> {
        unimplemented!()
    }
    pub fn close_consumer(&mut self, consumer: ConsumerId, seen: Seen, now: Timestamp) {
        unimplemented!()
    }
    /// Deletes the connection's durable subscription of this name.
    pub fn unsubscribe(
        &mut self,
        connection: ConnectionId,
        name: &str,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        unimplemented!()
    }
    /// Only `Verdict::Consumed` takes part in a transaction. After a rollback the messages are
    /// outstanding at their consumer again, under the same tags.
    pub fn acknowledge(
        &mut self,
        consumer: ConsumerId,
        span: Span,
        verdict: Verdict<'_>,
        transaction: Option<&TransactionId>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        unimplemented!()
    }
    pub fn set_prefetch(&mut self, consumer: ConsumerId, prefetch: u32) {
        unimplemented!()
    }
    pub fn pull(&mut self, consumer: ConsumerId, patience: Patience, now: Timestamp) {
        unimplemented!()
    }
    /// A temporary destination belongs to the connection that creates it.
    pub fn create_destination(
        &mut self,
        connection: ConnectionId,
        address: Address<&str>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        unimplemented!()
    }
    pub fn delete_destination(
        &mut self,
        connection: ConnectionId,
        address: Address<&str>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        unimplemented!()
    }
    /// Starts `Event::Temporary` for this connection, and returns those that exist already.
    pub fn watch_temporaries(&mut self, connection: ConnectionId) -> Vec<Address> {
        unimplemented!()
    }
    /// Joins an XA transaction that is already open.
    pub fn begin(&mut self, connection: ConnectionId, id: &TransactionId) -> Result<(), Refusal> {
        unimplemented!()
    }
    /// For a refusal that the client was not waiting to hear: the transaction can only roll back.
    pub fn fail_transaction(
        &mut self,
        connection: ConnectionId,
        id: &TransactionId,
        cause: &Refusal,
    ) {
        unimplemented!()
    }
    pub fn prepare(
        &mut self,
        connection: ConnectionId,
        id: &TransactionId,
        now: Timestamp,
    ) -> Result<Vote, Refusal> {
        unimplemented!()
    }
    /// One-phase or two-phase. Pending while a large transaction's messages take their places.
    pub fn commit(
        &mut self,
        connection: ConnectionId,
        id: &TransactionId,
        now: Timestamp,
    ) -> Result<Progress, Refusal> {
        unimplemented!()
    }
    /// Also serves XA's forget.
    pub fn rollback(
        &mut self,
        connection: ConnectionId,
        id: &TransactionId,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        unimplemented!()
    }
    /// The prepared transactions that this connection may resolve.
    pub fn recover(&self, connection: ConnectionId) -> Vec<Xid> {
        unimplemented!()
    }
}
