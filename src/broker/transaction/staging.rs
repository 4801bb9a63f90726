//! Where a transaction's messages wait: on the heap while they are few, then in the log.

use std::collections::BTreeMap;

use super::{Key, Transaction, Transactions, not_open};
use crate::broker::consume::extents_of;
use crate::broker::core::Core;
use crate::broker::identity::Identity;
use crate::broker::publish::{self, Cap, RoutedMessage, weight};
use crate::broker::shares::Resource;
use crate::broker::{ConnectionId, Refusal, TransactionId, subscriptions};
use crate::config::Overflow;
use crate::message::{Message, Timestamp};
use crate::store::catalog::{self, Destination, Phase, Subscription};
use crate::store::{CursorId, DestinationId, Extent, Need, Room, Tally};

/// The most log that one commit from the heap may take. More would hold the loop.
const MAX_BUFFERED_EACH: usize = 512 << 10;
const MAX_BUFFERED: usize = 64 << 20;

pub fn buffered_messages(mut buffered: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let (length, rest) = buffered.split_first_chunk()?;
        let (encoded, rest) = rest.split_at(usize::from_ne_bytes(*length));
        buffered = rest;
        Some(Message::decode(encoded).expect("it was encoded from a message"))
    })
}

impl Transactions {
    pub fn stage(
        &mut self,
        core: &mut Core,
        connection: ConnectionId,
        identity: &Identity,
        id: &TransactionId,
        routed: RoutedMessage<'_>,
    ) -> Result<(), Refusal> {
        let key = Key::of(connection, id);
        let is_heap_full = self.buffered_bytes > MAX_BUFFERED;
        let transaction = self.find(identity, &key)?;
        // After a reconnection, a client replays a transaction that got further than it knows.
        if transaction.phase != Phase::Open {
            return if identity.resends {
                Ok(())
            } else {
                Err(not_open())
            };
        }
        transaction.has_sent = true;
        if publish::is_resent(core, routed) {
            return Ok(());
        }
        transaction.reserve_quota(core, routed)?;
        let staged = Message {
            bound_for: Some(routed.to),
            ..*routed.message
        };
        let further_copies = routed.room_for_copy() * routed.targets.len().saturating_sub(1);
        let room = transaction.buffered_room + routed.room();
        if transaction.staging.is_none() && room.bytes() <= MAX_BUFFERED_EACH && !is_heap_full {
            transaction.buffered_room = room;
            transaction.room_for_copies += further_copies;
            self.buffered_bytes += transaction.buffer(&staged);
            return Ok(());
        }
        let staging = self.spill(core, &key)?;
        core.make_room(routed.room_for_copy(), Need::NewData)?;
        core.store
            .append(staging.lane, &staged, None, core.now.wall);
        self.get_mut(&key).room_for_copies += further_copies;
        Ok(())
    }

    /// Takes up a transaction that the store has. An open one is rolled back.
    pub fn restore(&mut self, core: &mut Core, staging: CursorId, stored: catalog::Transaction) {
        if stored.phase == Phase::Open {
            return subscriptions::remove(core, staging.subscription);
        }
        let key = stored
            .xid
            .map_or(Key::Recovered(staging.subscription), Key::Xa);
        let acks = stored
            .acks
            .into_iter()
            .flat_map(|(cursor, all)| all.into_iter().map(move |extent| (cursor, extent)));
        let lease = core
            .shares
            .charge(stored.owner.as_deref(), Resource::Transactions, 1);
        let transaction = Transaction {
            staging: Some(staging),
            recovered_acks: acks.collect(),
            ..Transaction::new(stored.phase, stored.owner, stored.may_be_resent, lease)
        };
        if stored.phase == Phase::Committed {
            self.committing.push_back(key.clone());
        }
        self.by_key.insert(key, transaction);
    }

    /// Gives the transaction its lane, and moves there what it has on the heap.
    pub(super) fn spill(&mut self, core: &mut Core, key: &Key) -> Result<CursorId, Refusal> {
        let transaction = self.get_mut(key);
        if let Some(staging) = transaction.staging {
            return Ok(staging);
        }
        // Consuming has to go on working when the disk is full.
        let need = if transaction.buffered.is_empty() {
            Need::MovingData
        } else {
            Need::NewData
        };
        core.make_room(Room::for_destination(1) + transaction.buffered_room, need)?;
        let home = core.store.create_destination(&Destination::Private, &[]);
        let subscription = core
            .store
            .create_subscription(&transaction.definition(key, core.now.wall), &[home]);
        let staging = *transaction
            .staging
            .insert(home.main_lane().cursor(subscription));
        let buffered = std::mem::take(&mut transaction.buffered);
        transaction.buffered_room = Room::NONE;
        self.buffered_bytes -= buffered.len();
        for staged in buffered_messages(&buffered) {
            core.store
                .append(staging.lane, &staged, None, core.now.wall);
        }
        Ok(staging)
    }
}

impl Transaction {
    /// Logs the phase that a staged transaction has reached.
    pub(super) fn log_phase(&self, core: &mut Core, key: &Key) {
        if let Some(staging) = self.staging {
            core.store.define_subscription(
                staging.subscription,
                &self.definition(key, core.now.wall),
                &[],
            );
        }
    }

    /// Returns how many bytes it takes on the heap.
    fn buffer(&mut self, message: &Message<'_>) -> usize {
        let start = self.buffered.len();
        self.buffered.extend(0_usize.to_ne_bytes());
        let body = self.buffered.len();
        message.encode(&mut self.buffered);
        let end = self.buffered.len();
        self.buffered[start..body].copy_from_slice(&(end - body).to_ne_bytes());
        end - start
    }

    /// Holds a send to the limits, counting what the transaction has sent before.
    fn reserve_quota(&mut self, core: &mut Core, routed: RoutedMessage<'_>) -> Result<(), Refusal> {
        let one = weight(routed.message);
        let is_limited = |id: &DestinationId| {
            let destination = &core.destinations[*id];
            Cap::of(destination, Overflow::RejectIncoming).is_some()
                || destination.owner().is_some()
        };
        let limited: Vec<_> = routed
            .targets
            .iter()
            .map(|target| target.destination)
            .filter(is_limited)
            .collect();
        for id in limited.iter().copied() {
            if core.store.has_subscribers(id) {
                publish::check_limits(
                    core,
                    id,
                    routed.message,
                    self.reserved.get(&id).copied().unwrap_or_default(),
                )?;
            }
        }
        let copies = routed.targets.len() as u64;
        let in_all = self.reserved_in_all
            + Tally {
                messages: copies,
                bytes: one.bytes * copies,
            };
        // The store counts what is staged already.
        let staged = self
            .staging
            .and_then(|staging| core.store.lane(staging.lane))
            .map(|lane| lane.live());
        publish::check_store_limit(core, in_all - in_all.least(staged.unwrap_or_default()))?;
        self.reserved_in_all = in_all;
        limited
            .into_iter()
            .for_each(|id| *self.reserved.entry(id).or_default() += one);
        Ok(())
    }

    fn definition(&self, key: &Key, since: Timestamp) -> Subscription {
        let mut acks = BTreeMap::<CursorId, Vec<Extent>>::new();
        if self.phase == Phase::Prepared {
            for (cursor, extent) in extents_of(self.acks.values().flatten()) {
                extent.push_onto(acks.entry(cursor).or_default());
            }
        }
        Subscription::Transaction(Box::new(catalog::Transaction {
            phase: self.phase,
            xid: if let Key::Xa(xid) = key {
                Some(xid.clone())
            } else {
                None
            },
            owner: self.owner.clone(),
            may_be_resent: self.may_be_resent,
            since,
            acks: acks.into_iter().collect(),
        }))
    }
}
