//! What becomes of a message that has expired, wherever it is found.

use super::Budget;
use crate::broker::consume::{Held, Item, Loose};
use crate::broker::dead_letters::Failure;
use crate::broker::{Broker, Refusal};
use crate::config::OnExpiry;
use crate::message::Message;
use crate::store::{Cause, Change, CursorId, DestinationId, LaneId, Seq, Stored, SubscriptionId};
use crate::time::Now;

const CAUSE: &str = "the message expired";

/// A visit to each subscription of an expired message.
#[derive(Default)]
pub struct Mourning {
    next: SubscriptionId,
    /// A dead letter may still be owed, so the message cannot be removed yet.
    pub stays: bool,
}

impl Broker {
    /// Does what the destination's policy asks for. Returns false if the budget ran out first.
    pub(super) fn mourn(
        &mut self,
        stored: &Stored,
        mourning: &mut Mourning,
        budget: &mut Budget,
        now: Now,
    ) -> bool {
        let (lane, seq) = (stored.lane, stored.entry.seq);
        let policy = self.on_expiry(lane.destination());
        while policy != OnExpiry::Discard
            && let Some(subscription) = self.next_subscriber(lane.destination(), &mut mourning.next)
        {
            budget.spend(1);
            let id = CursorId { lane, subscription };
            match self.store.state().cursor(id) {
                Some((cursor, row)) if !cursor.is_subscriber || !cursor.is_owed(row, seq) => {}
                Some(_) if policy == OnExpiry::Log => {
                    budget.spend_on(stored);
                    self.log_stored(lane, seq);
                    break;
                }
                // Whoever holds it may yet give it back.
                Some((cursor, _)) if cursor.out.contains(seq) => mourning.stays = true,
                Some(_) => {
                    budget.spend_on_bytes(4 * stored.entry.size as usize);
                    if self
                        .bury_stored(id, stored, CAUSE, Cause::Expired, now)
                        .is_err()
                    {
                        mourning.stays = true;
                        break;
                    }
                }
                None => {}
            }
            if budget.is_spent() {
                return false;
            }
        }
        true
    }

    /// For a message that dispatch finds expired.
    pub(in crate::broker) fn expire_for(&mut self, cursor: CursorId, stored: &Stored, now: Now) {
        self.notice_loss(cursor.subscription);
        match self.on_expiry(cursor.lane.destination()) {
            OnExpiry::Discard => {}
            OnExpiry::Log => self.log_stored(stored.lane, stored.entry.seq),
            OnExpiry::DeadLetter => {
                let _left_to_the_next_pass =
                    self.bury_stored(cursor, stored, CAUSE, Cause::Expired, now);
                return;
            }
        }
        self.store.move_cursor(
            cursor,
            Change::Settled(Cause::Expired),
            stored.entry.extent(),
        );
    }

    /// For a delivery that its client found expired.
    pub(in crate::broker) fn expire_held(&mut self, held: &Held, now: Now) -> Result<(), Refusal> {
        let destination = match &held.item {
            Item::Stored { cursor, .. } => {
                self.notice_loss(cursor.subscription);
                cursor.lane.destination()
            }
            Item::Loose(loose) => loose.destination,
            Item::Browsed => return Ok(()),
        };
        match (self.on_expiry(destination), &held.item) {
            (OnExpiry::DeadLetter, _) => return self.bury_held(held, CAUSE, Cause::Expired, now),
            (OnExpiry::Log, Item::Stored { cursor, seq, .. }) => self.log_stored(cursor.lane, *seq),
            (OnExpiry::Log, Item::Loose(loose)) => self.log_expiry(destination, loose.message()),
            _ => {}
        }
        self.settle(std::slice::from_ref(held), Cause::Expired);
        Ok(())
    }

    /// For a message that expired on the heap, waiting for a plain subscriber.
    pub(in crate::broker) fn expire_loose(&mut self, loose: &Loose, now: Now) {
        let destination = loose.destination;
        self.count_unstored_outcome(destination, Cause::Expired);
        match self.on_expiry(destination) {
            OnExpiry::Discard => {}
            OnExpiry::Log => self.log_expiry(destination, loose.message()),
            OnExpiry::DeadLetter => {
                let failure = Failure {
                    destination,
                    subscription: None,
                    cause: CAUSE,
                };
                let _counted_either_way = self.bury(loose.encoded(), failure, now, |_, _| {});
            }
        }
    }

    fn on_expiry(&self, id: DestinationId) -> OnExpiry {
        match self
            .destinations
            .get(id)
            .map(|destination| destination.policy.on_expiry)
        {
            Some(OnExpiry::DeadLetter) if self.is_dead_letter_queue(id) => OnExpiry::Discard,
            policy => policy.unwrap_or_default(),
        }
    }

    fn log_stored(&mut self, lane: LaneId, seq: Seq) {
        let stored = self.store.fetch(lane, seq);
        self.log_expiry(
            lane.destination(),
            stored.and_then(|stored| self.store.message(&stored)),
        );
    }

    fn log_expiry(&self, id: DestinationId, message: Option<Message<'_>>) {
        if let (Some(message), Some(destination)) = (message, self.destinations.get(id)) {
            let (id, address) = (message.id.to_string(), destination.address.to_string());
            log::info!("message {id:?} expired in {address:?}");
        }
    }
}
