//! Who gets a message when several consumers read one subscription: exclusive consumers, consumer
//! priorities and message groups. Otherwise they take turns.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Bound;
use std::rc::Rc;

use super::Consumer;
use crate::broker::ConsumerId;
use crate::broker::subscriptions::Filter;
use crate::message::{Address, Message};
use crate::store::{DestinationId, SubscriptionId};

/// This many message groups of a subscription are told apart. The further ones fall into as many
/// buckets, which bounds their memory: those in one share a consumer, and keep their order.
const MAX_MESSAGE_GROUPS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// A message group, by the hash of its name.
    Group(u64),
    /// The second number counts a bucket's owners. It has several if their selectors differ.
    Bucket(u16, u32),
}

/// How a message's group stands with the consumer that is about to get it.
#[derive(Clone, Copy)]
pub enum Ownership {
    Ungrouped,
    Own(Claim),
    Unclaimed(Claim),
    Foreign,
}

pub type Rank = (Reverse<i8>, ConsumerId);

/// Whether a consumer may take the subscription's next message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Alone,
    /// After one message it is another's turn.
    Shared,
    /// Consumers of a higher priority look first.
    Outranked,
    /// It is told when that may have changed.
    NotNow,
}

/// What the subscription's consumers have been told about the messages that it has missed.
#[derive(Default)]
pub struct Missed {
    pub may_have_risen: bool,
    /// The total that a delivery in flight has told. It counts once that is acknowledged.
    pub reported: u64,
}

/// The consumers of one subscription.
#[derive(Default)]
pub struct ConsumerGroup {
    ranked: BTreeSet<Rank>,
    /// The first of these gets everything.
    exclusive: BTreeSet<Rank>,
    /// Each owner's filter is at hand, to tell which of a bucket's owners a message is for.
    owners: BTreeMap<Claim, (ConsumerId, Option<Rc<Filter>>)>,
    /// The destinations in which the subscription has cursors.
    pub destinations: BTreeSet<DestinationId>,
    /// The consumer that was last told of new messages.
    pub last_offered: Option<Rank>,
    /// The subscription is paused, or being rewound.
    pub is_halted: bool,
    pub missed: Missed,
}

fn rank(consumer: &Consumer) -> Rank {
    (Reverse(consumer.spec.priority), consumer.id)
}

impl ConsumerGroup {
    pub fn members(&self) -> impl ExactSizeIterator<Item = ConsumerId> {
        self.ranked.iter().map(|(_, id)| *id)
    }

    /// The member after this one, going round.
    pub fn after(&self, rank: Option<Rank>) -> Rank {
        let later = self.ranked.range((
            rank.map_or(Bound::Unbounded, Bound::Excluded),
            Bound::Unbounded,
        ));
        *later
            .chain(&self.ranked)
            .next()
            .expect("a group has a member")
    }

    /// The next offer goes first to the member after this one.
    pub fn note_served(&mut self, consumer: &Consumer) {
        self.last_offered = Some(rank(consumer));
    }

    pub fn exclusive_owner(&self) -> Option<ConsumerId> {
        self.exclusive.first().map(|(_, id)| *id)
    }

    pub fn join(&mut self, consumer: &Consumer, is_exclusive: bool) {
        self.ranked.insert(rank(consumer));
        if is_exclusive {
            self.exclusive.insert(rank(consumer));
        }
        self.missed.may_have_risen = true;
    }

    /// Returns whether the others may now get messages that they had to leave.
    pub fn leave(&mut self, subscription: SubscriptionId, consumer: &Consumer) -> bool {
        self.ranked.remove(&rank(consumer));
        let mut held_others_up = self.exclusive.remove(&rank(consumer));
        let claims = consumer.claims.range((subscription, Claim::Group(0))..);
        for (_, claim) in claims.take_while(|(of, _)| *of == subscription) {
            held_others_up |= self.owners.remove(claim).is_some();
        }
        held_others_up
    }

    pub fn turn_of(&self, consumer: &Consumer) -> Turn {
        match self.exclusive_owner() {
            _ if self.is_halted => Turn::NotNow,
            _ if self.ranked.len() == 1 => Turn::Alone,
            Some(owner) if owner == consumer.id => Turn::Alone,
            Some(_) => Turn::NotNow,
            None if self.outranking(consumer).next().is_some() => Turn::Outranked,
            None => Turn::Shared,
        }
    }

    /// The members of a higher priority.
    pub fn outranking(&self, consumer: &Consumer) -> impl Iterator<Item = ConsumerId> {
        self.ranked
            .range(..(Reverse(consumer.spec.priority), ConsumerId(0)))
            .map(|(_, id)| *id)
    }

    pub fn ownership(
        &self,
        consumer: ConsumerId,
        message: &Message<'_>,
        kept_in: Option<Address<&str>>,
    ) -> Ownership {
        // An exclusive consumer gets every group, also those that others had before it came.
        let Some(name) = message.group_id.filter(|_| self.exclusive.is_empty()) else {
            return Ownership::Ungrouped;
        };
        let owned_by = |claim, owner| {
            if owner == consumer {
                Ownership::Own(claim)
            } else {
                Ownership::Foreign
            }
        };
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(name);
        if let Some((owner, _)) = self.owners.get(&Claim::Group(hash)) {
            return owned_by(Claim::Group(hash), *owner);
        }
        let bucket = |nth| Claim::Bucket(hash as u16, nth);
        let mut free = bucket(0);
        for (claim, (owner, filter)) in self.owners.range(bucket(0)..bucket(u32::MAX)) {
            if *owner == consumer
                || filter
                    .as_ref()
                    .is_none_or(|filter| filter.selects(message, kept_in, 0))
            {
                return owned_by(*claim, *owner);
            }
            if let Claim::Bucket(_, nth) = claim {
                free = bucket(nth + 1);
            }
        }
        Ownership::Unclaimed(if self.owners.len() < MAX_MESSAGE_GROUPS {
            Claim::Group(hash)
        } else {
            free
        })
    }

    pub fn claim(&mut self, subscription: SubscriptionId, consumer: &mut Consumer, claim: Claim) {
        self.owners
            .insert(claim, (consumer.id, consumer.filter.clone()));
        consumer.claims.insert((subscription, claim));
    }

    /// A bucket stays with its owner, for the sake of the other message groups in it.
    pub fn give_up(&mut self, subscription: SubscriptionId, consumer: &mut Consumer, claim: Claim) {
        if let Claim::Group(_) = claim {
            consumer.claims.remove(&(subscription, claim));
            self.owners.remove(&claim);
        }
    }
}
