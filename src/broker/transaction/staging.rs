//! Where a transaction's messages wait: on the heap while they are few, then in the log.

use std::collections::BTreeMap;

use super::{Key, Transaction, not_open};
use crate::broker::connections::Identity;
use crate::broker::consume::extents_of;
use crate::broker::destinations::DEFINITION_BOUND;
use crate::broker::limits::disk_full;
use crate::broker::publish::Parcel;
use crate::broker::publish::overflow::{least, weight, weight_of_copies};
use crate::broker::{Broker, ConnectionId, Refusal, TransactionId};
use crate::config::Overflow;
use crate::message::{Message, Timestamp};
use crate::store::catalog::{self, Destination, Phase, Subscription};
use crate::store::{CursorId, DestinationId, Extent, Need, SubscriptionId};
use crate::time::Now;

/// Of log that one atomic group takes: beyond this, committing at once would hold the loop.
const MAX_BUFFERED_EACH: usize = 512 << 10;
const MAX_BUFFERED: usize = 64 << 20;
/// More than one extent of acks takes in a definition, which is logged twice.
const ACK_BOUND: usize = 128;

pub fn buffered_messages(mut buffered: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let (length, rest) = buffered.split_first_chunk()?;
        let (encoded, rest) = rest.split_at(usize::from_ne_bytes(*length));
        buffered = rest;
        Message::decode(encoded).ok()
    })
}

impl Broker {
    pub(in crate::broker) fn stage(
        &mut self,
        connection: ConnectionId,
        identity: &Identity,
        id: &TransactionId,
        parcel: Parcel<'_>,
        now: Now,
    ) -> Result<(), Refusal> {
        let (key, is_resent) = (Key::of(connection, id), self.is_resent(parcel));
        let transaction = self.transactions.find(identity, &key)?;
        // After a reconnection, a client replays a transaction that got further than it knows.
        if transaction.phase != Phase::Open {
            return identity.resends.then_some(()).ok_or_else(not_open);
        }
        transaction.has_sent = true;
        if is_resent {
            return Ok(());
        }
        self.promise(identity, &key, parcel)?;
        let kept = Message {
            bound_for: Some(parcel.to),
            ..*parcel.message
        };
        let is_heap_full = self.transactions.buffered_bytes > MAX_BUFFERED;
        let transaction = self.transactions.find(identity, &key)?;
        let bound = transaction.buffered_bound + parcel.size_bound();
        if transaction.staging.is_none() && bound <= MAX_BUFFERED_EACH && !is_heap_full {
            let (start, buffered) = (transaction.buffered.len(), &mut transaction.buffered);
            buffered.extend(0_usize.to_ne_bytes());
            let body = buffered.len();
            kept.encode(buffered);
            let end = buffered.len();
            buffered[start..body].copy_from_slice(&(end - body).to_ne_bytes());
            transaction.buffered_bound = bound;
            self.transactions.buffered_bytes += end - start;
            return Ok(());
        }
        let staging = self.spill(identity, &key, now)?;
        if !self.store.make_room(parcel.copy_bound(), Need::NewData) {
            return Err(disk_full());
        }
        self.store.append(staging.lane, &kept, None, now.wall);
        Ok(())
    }

    /// Holds a send to the limits, counting what the transaction has sent before.
    fn promise(
        &mut self,
        identity: &Identity,
        key: &Key,
        parcel: Parcel<'_>,
    ) -> Result<(), Refusal> {
        for target in parcel.targets.iter().map(|target| target.destination) {
            if self.cap_of(target, Overflow::RejectIncoming).is_some() && self.is_owed(target) {
                let promised = self
                    .transactions
                    .find(identity, key)?
                    .promised
                    .get(&target)
                    .copied()
                    .unwrap_or_default();
                self.check_limits(target, parcel.message, promised)?;
                self.transactions
                    .find(identity, key)?
                    .promised
                    .insert(target, promised + weight(parcel.message));
            }
        }
        let transaction = self.transactions.find(identity, key)?;
        let in_all =
            transaction.promised_in_all + weight_of_copies(parcel.message, parcel.targets.len());
        // The store counts what is staged already.
        let lane = transaction
            .staging
            .and_then(|staging| self.store.state().lanes.get(&staging.lane));
        let staged = lane.map(|lane| lane.live).unwrap_or_default();
        self.check_store_takes(in_all - least(in_all, staged))?;
        self.transactions.find(identity, key)?.promised_in_all = in_all;
        Ok(())
    }

    /// More than placing the messages on the heap takes, now that a virtual topic may have more
    /// queues than when they were sent.
    pub(super) fn bound_of_buffered(&self, key: &Key) -> usize {
        match self.transactions.by_key.get(key) {
            Some(transaction) if self.destinations.has_virtual_queues() => {
                let messages = buffered_messages(&transaction.buffered);
                messages.map(|kept| self.size_bound_of_kept(&kept)).sum()
            }
            found => found.map_or(0, |transaction| transaction.buffered_bound),
        }
    }

    /// Gives the transaction its lane, and moves there what it has on the heap.
    pub(super) fn spill(
        &mut self,
        identity: &Identity,
        key: &Key,
        now: Now,
    ) -> Result<CursorId, Refusal> {
        let transaction = self.transactions.find(identity, key)?;
        if let Some(staging) = transaction.staging {
            return Ok(staging);
        }
        // Consuming has to go on working when the disk is full.
        let need = if transaction.buffered.is_empty() {
            Need::MovingData
        } else {
            Need::NewData
        };
        if !self
            .store
            .make_room(DEFINITION_BOUND + transaction.buffered_bound, need)
        {
            return Err(disk_full());
        }
        let home = self.store.create_destination(&Destination::Private, &[]);
        let subscription = self
            .store
            .create_subscription(&definition(key, transaction, now.wall), &[home]);
        let staging = *transaction.staging.insert(CursorId {
            lane: home.main_lane(),
            subscription,
        });
        let buffered = std::mem::take(&mut transaction.buffered);
        transaction.buffered_bound = 0;
        self.transactions.buffered_bytes -= buffered.len();
        for kept in buffered_messages(&buffered) {
            self.store.append(staging.lane, &kept, None, now.wall);
        }
        Ok(staging)
    }

    pub(super) fn room_to_prepare(&mut self, transaction_acks: usize) -> Result<(), Refusal> {
        let bound = DEFINITION_BOUND + transaction_acks * ACK_BOUND;
        self.store
            .make_room(bound, Need::MovingData)
            .then_some(())
            .ok_or_else(disk_full)
    }

    /// Logs the phase that the staged transaction has reached.
    pub(super) fn log_phase(&mut self, key: &Key, transaction: &Transaction, now: Now) {
        if let Some(staging) = transaction.staging {
            self.store.define_subscription(
                staging.subscription,
                &definition(key, transaction, now.wall),
                &[],
            );
        }
    }

    pub(in crate::broker) fn restore_transaction(
        &mut self,
        subscription: SubscriptionId,
        home: DestinationId,
        stored: catalog::Transaction,
    ) {
        if stored.phase == Phase::Open {
            return self.remove_subscription(subscription);
        }
        // No connection has the highest id, so this key is free.
        let key = stored
            .xid
            .map_or(Key::Local(ConnectionId(u64::MAX), subscription.0), Key::Xa);
        let acks = stored
            .acks
            .into_iter()
            .flat_map(|(cursor, all)| all.into_iter().map(move |extent| (cursor, extent)));
        let transaction = Transaction {
            staging: Some(CursorId {
                lane: home.main_lane(),
                subscription,
            }),
            recovered_acks: acks.collect(),
            ..Transaction::new(stored.phase, stored.owner, stored.may_be_resent)
        };
        if stored.phase == Phase::Committed {
            self.transactions.committing.push_back(key.clone());
        }
        self.transactions.by_key.insert(key, transaction);
    }
}

fn definition(key: &Key, transaction: &Transaction, since: Timestamp) -> Subscription {
    let mut acks = BTreeMap::<CursorId, Vec<Extent>>::new();
    if transaction.phase == Phase::Prepared {
        for (cursor, extent) in extents_of(transaction.acks.values().flatten()) {
            extent.push_onto(acks.entry(cursor).or_default());
        }
    }
    Subscription::Transaction(Box::new(catalog::Transaction {
        phase: transaction.phase,
        xid: if let Key::Xa(xid) = key {
            Some(xid.clone())
        } else {
            None
        },
        owner: transaction.owner.clone(),
        may_be_resent: transaction.may_be_resent,
        since,
        acks: acks.into_iter().collect(),
    }))
}
