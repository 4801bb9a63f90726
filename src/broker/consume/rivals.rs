//! Who gets a message when several consumers read one subscription: exclusive consumers, consumer
//! priorities and message groups. Otherwise they take turns.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::{Consumer, Consumers};
use crate::broker::ConsumerId;
use crate::message::{Address, Message};
use crate::store::{CursorId, Seq, SubscriptionId};

/// This many groups of a subscription are told apart. The further ones fall into as many buckets,
/// which bounds their memory: those in one share a consumer, and keep their order all the same.
const MAX_GROUPS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// By the hash of its name.
    Group(u64),
    /// The second number counts a bucket's owners. It has several if their selectors differ.
    Bucket(u16, u32),
}

pub type GroupKey = (SubscriptionId, Claim);

type Rank = (Reverse<i8>, ConsumerId);

#[derive(Default)]
pub struct Rivals {
    ranked: BTreeSet<Rank>,
    /// The first of these gets everything.
    exclusive: BTreeSet<Rank>,
    groups: BTreeMap<Claim, ConsumerId>,
    /// The subscription is paused, or being rewound.
    pub is_halted: bool,
}

impl Rivals {
    pub fn consumers(&self) -> impl Iterator<Item = ConsumerId> {
        self.ranked.iter().map(|(_, id)| *id)
    }
}

fn rank(consumer: &Consumer) -> Rank {
    (Reverse(consumer.spec.priority), consumer.id)
}

pub enum Turn {
    Alone,
    Shared,
    /// A consumer of higher priority looks first. Going on in another lane would break the order.
    AfterLeader,
    /// The consumer is stirred when that may have changed.
    NotNow,
}

pub enum Group {
    None,
    Own(GroupKey),
    Unclaimed(GroupKey),
    Foreign,
}

impl Consumers {
    pub(super) fn join(&mut self, subscription: SubscriptionId, consumer: &Consumer) {
        let rivals = self.rivals.entry(subscription).or_default();
        rivals.ranked.insert(rank(consumer));
        if consumer.spec.exclusive {
            rivals.exclusive.insert(rank(consumer));
        }
        self.missed.suspect(subscription);
    }

    /// Returns whether the others may now get messages that they had to leave.
    pub(super) fn leave(&mut self, subscription: SubscriptionId, consumer: &Consumer) -> bool {
        let Some(rivals) = self.rivals.get_mut(&subscription) else {
            return false;
        };
        rivals.ranked.remove(&rank(consumer));
        let mut held_others_up = rivals.exclusive.remove(&rank(consumer));
        let claims = consumer.groups.range((subscription, Claim::Group(0))..);
        for (_, group) in claims.take_while(|(of, _)| *of == subscription) {
            held_others_up |= rivals.groups.remove(group).is_some();
        }
        if rivals.ranked.is_empty() {
            self.forget(subscription);
        }
        held_others_up
    }

    /// Whether the consumer, which is being served, may take the message at `seq` now.
    pub(super) fn turn_of(&mut self, consumer: &Consumer, cursor: CursorId, seq: Seq) -> Turn {
        let Some(rivals) = self
            .rivals
            .get(&cursor.subscription)
            .filter(|rivals| !rivals.is_halted)
        else {
            return Turn::NotNow;
        };
        if let Some((_, owner)) = rivals.exclusive.first() {
            return if *owner == consumer.id {
                Turn::Alone
            } else {
                Turn::NotNow
            };
        }
        if rivals.ranked.len() == 1 {
            return Turn::Alone;
        }
        let higher = rivals
            .ranked
            .range(..(Reverse(consumer.spec.priority), ConsumerId(0)));
        let leader = higher.filter_map(|(_, id)| self.get(*id)).find(|rival| {
            rival.has_credit() && !rival.is_blocked && !rival.reader.has_passed(cursor, seq)
        });
        let Some(leader) = leader.map(|leader| leader.id) else {
            return Turn::Shared;
        };
        self.stir(leader, cursor);
        if let Some(leader) = self.by_id.get_mut(&leader) {
            leader.followers.insert((consumer.id, cursor));
        }
        Turn::AfterLeader
    }

    pub(super) fn release_followers(&mut self, leader: &mut Consumer) {
        while let Some((follower, cursor)) = leader.followers.pop_first() {
            self.stir(follower, cursor);
        }
    }

    pub(super) fn group_of(
        &self,
        consumer: &Consumer,
        subscription: SubscriptionId,
        message: &Message<'_>,
        kept_in: Option<Address<&str>>,
    ) -> Group {
        let Some(name) = message.group_id else {
            return Group::None;
        };
        // An exclusive consumer gets every group, also those that others had before it came.
        let Some(rivals) = self
            .rivals
            .get(&subscription)
            .filter(|rivals| rivals.exclusive.is_empty())
        else {
            return Group::None;
        };
        let owned_by = |claim, owner| match owner == consumer.id {
            true => Group::Own((subscription, claim)),
            false => Group::Foreign,
        };
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(name);
        if let Some(owner) = rivals.groups.get(&Claim::Group(hash)) {
            return owned_by(Claim::Group(hash), *owner);
        }
        let bucket = |nth| Claim::Bucket(hash as u16, nth);
        let mut free = bucket(0);
        for (claim, owner) in rivals.groups.range(bucket(0)..bucket(u32::MAX)) {
            // The consumer that asks is out of the map, and has selected the message.
            let filter = self.get(*owner).and_then(|owner| owner.filter.as_ref());
            if filter.is_none_or(|filter| filter.selects(message, kept_in, 0)) {
                return owned_by(*claim, *owner);
            }
            if let Claim::Bucket(_, nth) = claim {
                free = bucket(nth + 1);
            }
        }
        let has_room = rivals.groups.len() < MAX_GROUPS;
        Group::Unclaimed((
            subscription,
            if has_room { Claim::Group(hash) } else { free },
        ))
    }

    pub(super) fn claim_group(
        &mut self,
        consumer: &mut Consumer,
        key @ (subscription, group): GroupKey,
    ) {
        if let Some(rivals) = self.rivals.get_mut(&subscription) {
            rivals.groups.insert(group, consumer.id);
            consumer.groups.insert(key);
        }
    }

    /// A bucket stays with its owner, for the sake of the other groups in it.
    pub(super) fn close_group(&mut self, consumer: &mut Consumer, key: GroupKey) {
        if let (Claim::Group(_), Some(rivals)) = (key.1, self.rivals.get_mut(&key.0)) {
            consumer.groups.remove(&key);
            rivals.groups.remove(&key.1);
        }
    }
}
