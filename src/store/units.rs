//! The store's numbers. Those that mean different things have different types.

use std::ops::{Add, AddAssign, Index, IndexMut, Range, Sub, SubAssign};

use serde::{Deserialize, Serialize};

use crate::message::{DEFAULT_PRIORITY, MAX_PRIORITY, Timestamp};

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub u64);
    )*};
}

numbers! {
    /// A message's rank in its lane. Survives compaction and is never reused.
    Seq;
    /// Never reused.
    DestinationId;
    /// Never reused.
    SubscriptionId;
    /// A destination's messages of one priority: the destination id, then four bits of priority.
    LaneId;
    /// Segments are in log order by id.
    SegmentId;
    /// When a message was stored, in nanoseconds since the epoch, nudged so that stamps rise
    /// strictly in log order even if the clock does not.
    Stamp;
}

impl Seq {
    pub const MAX: Self = Self(u64::MAX);

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub fn alone(self) -> Range<Self> {
        self..self.next()
    }
}

impl SubscriptionId {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl DestinationId {
    pub fn lane(self, priority: u8) -> LaneId {
        LaneId(self.0 << 4 | u64::from(priority.min(MAX_PRIORITY)))
    }

    /// The lane that every destination has, and the only one while priorities are off.
    pub fn main_lane(self) -> LaneId {
        self.lane(DEFAULT_PRIORITY)
    }
}

impl LaneId {
    /// Holds the current definition of every destination and subscription, so that compaction
    /// carries them along and a store can be rebuilt from its segments alone.
    pub const CATALOG: Self = Self(0);

    pub fn cursor(self, subscription: SubscriptionId) -> CursorId {
        CursorId {
            lane: self,
            subscription,
        }
    }

    pub fn destination(self) -> DestinationId {
        DestinationId(self.0 >> 4)
    }

    pub fn priority(self) -> u8 {
        (self.0 & 0xf) as u8
    }
}

impl Stamp {
    const PER_MILLISECOND: u64 = 1_000_000;

    pub fn at(time: Timestamp) -> Self {
        Self(time.0.saturating_mul(Self::PER_MILLISECOND))
    }

    /// For the time at which a message was stored, see `State::time_of`.
    pub fn time(self) -> Timestamp {
        Timestamp(self.0 / Self::PER_MILLISECOND)
    }
}

/// One subscription's place in one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CursorId {
    pub lane: LaneId,
    pub subscription: SubscriptionId,
}

/// Where a record starts. Field order makes the derived `Ord` match log order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub segment: SegmentId,
    pub offset: u32,
}

/// A number of messages and the bytes of their records. Arithmetic wraps, because cursors keep
/// differences from their lane's totals, and those can be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub messages: u64,
    pub bytes: u64,
}

impl Tally {
    pub fn one(bytes: u64) -> Self {
        Self { messages: 1, bytes }
    }

    /// The lower of each of the two numbers.
    pub fn least(self, other: Self) -> Self {
        Self {
            messages: self.messages.min(other.messages),
            bytes: self.bytes.min(other.bytes),
        }
    }

    /// Whether neither number is above that of `room`.
    pub fn fits(self, room: Self) -> bool {
        self.messages <= room.messages && self.bytes <= room.bytes
    }

    /// Damage can hide a lost message's size. This keeps such an error from showing as bytes
    /// without messages, or as a wrapped number.
    pub fn sane(self) -> Self {
        let is_sane = self.messages > 0 && self.bytes.cast_signed() >= 0;
        Self {
            bytes: if is_sane { self.bytes } else { 0 },
            ..self
        }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            messages: self.messages.wrapping_add(other.messages),
            bytes: self.bytes.wrapping_add(other.bytes),
        }
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            messages: self.messages.wrapping_sub(other.messages),
            bytes: self.bytes.wrapping_sub(other.bytes),
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Tally {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), Add::add)
    }
}

/// Consecutive messages of a lane, and their bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub first: Seq,
    pub tally: Tally,
}

impl Extent {
    pub fn new(seqs: Range<Seq>, bytes: u64) -> Self {
        let messages = seqs.end.0 - seqs.start.0;
        Self {
            first: seqs.start,
            tally: Tally { messages, bytes },
        }
    }

    pub fn seqs(self) -> Range<Seq> {
        self.first..Seq(self.first.0.saturating_add(self.tally.messages))
    }

    /// The share of `messages` of these. Bytes are exact for all or none, which is every case
    /// that arises unless records were lost to damage.
    pub fn share(self, messages: u64) -> Tally {
        if messages >= self.tally.messages {
            return self.tally;
        }
        let bytes = self.tally.bytes / self.tally.messages * messages;
        Tally { messages, bytes }
    }

    /// Appends to `extents`, joining the last one if this follows on from it.
    pub fn push_onto(self, extents: &mut Vec<Self>) {
        match extents.last_mut() {
            Some(last) if last.seqs().end == self.first => last.tally += self.tally,
            _ => extents.push(self),
        }
    }
}

/// Why a subscription is no longer owed a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Consumed,
    DeadLettered,
    /// It never was for this subscription.
    Filtered,
    Expired,
    /// A limit discarded it.
    Dropped,
    Purged,
    /// Its record was damaged.
    Lost,
    /// An operator moved it to another backlog.
    Moved,
}

/// Messages by [`Cause`]. Arithmetic wraps, as that of [`Tally`] does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcomes(pub(super) [u64; Cause::Moved as usize + 1]);

impl Outcomes {
    pub fn count(&mut self, cause: Cause, messages: u64) {
        self[cause] = self[cause].wrapping_add(messages);
    }

    pub fn negated(self) -> Self {
        Self(self.0.map(u64::wrapping_neg))
    }

    /// The messages that were owed and have left, whatever the cause.
    pub fn departed(self) -> u64 {
        let all = self.0.into_iter().fold(0, u64::wrapping_add);
        all.wrapping_sub(self[Cause::Filtered])
    }

    /// The messages that were owed and will never be delivered.
    pub fn missed(self) -> u64 {
        [
            Cause::Expired,
            Cause::Dropped,
            Cause::Purged,
            Cause::Lost,
            Cause::Moved,
        ]
        .into_iter()
        .fold(0, |sum, cause| sum.wrapping_add(self[cause]))
    }
}

impl Index<Cause> for Outcomes {
    type Output = u64;

    fn index(&self, cause: Cause) -> &u64 {
        &self.0[cause as usize]
    }
}

impl IndexMut<Cause> for Outcomes {
    fn index_mut(&mut self, cause: Cause) -> &mut u64 {
        &mut self.0[cause as usize]
    }
}

impl Add for Outcomes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|cause| {
            self.0[cause].wrapping_add(other.0[cause])
        }))
    }
}
