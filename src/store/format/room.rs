//! Upper bounds on the log that changes take, so that no caller has to know the size of a record.

use std::ops::{Add, AddAssign, Mul};

use super::catalog::Subscription;
use crate::message::Message;

/// Covers a frame, any record's fixed fields, and the mark that ends a group.
const RECORD_BYTES: usize = 160;
/// Covers a destination's name and properties, or a subscription's fixed fields and names.
const DEFINITION_BYTES: usize = 2048;
/// The padding that keeps the two copies of a definition out of one block.
const PADDING_BYTES: usize = 4096;
/// Covers a lane and a place in it, or a subscription's id.
const CURSOR_BYTES: usize = 20;
/// Covers an extent, with the cursor that it belongs to.
const EXTENT_BYTES: usize = 50;

/// At least as many bytes as some changes append to the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Room(pub(in crate::store) usize);

impl Room {
    pub const NONE: Self = Self(0);
    /// For one small record, such as the settling of one message.
    pub const RECORD: Self = Self(RECORD_BYTES);

    pub fn for_message(message: &Message<'_>) -> Self {
        Self(RECORD_BYTES + message.encoded_len_bound())
    }

    /// For an attribute or a producer's number, with this much key and value.
    pub fn for_entry(bytes: usize) -> Self {
        Self(RECORD_BYTES + bytes)
    }

    /// For settling or removing this many separate stretches of messages.
    pub fn for_extents(count: usize) -> Self {
        Self(RECORD_BYTES + count * EXTENT_BYTES)
    }

    /// For a destination that starts with this many subscribers, and the subscriptions that it
    /// needs itself.
    pub fn for_destination(subscribers: usize) -> Self {
        Self::for_definition(4 * RECORD_BYTES + subscribers * CURSOR_BYTES)
    }

    pub fn for_subscription(definition: &Subscription, destinations: usize) -> Self {
        let mut encoded = Vec::new();
        super::encode(definition, &mut encoded);
        Self::for_definition(encoded.len() + destinations * CURSOR_BYTES)
    }

    pub fn bytes(self) -> usize {
        self.0
    }

    /// A definition is logged twice.
    fn for_definition(bytes: usize) -> Self {
        Self(2 * (DEFINITION_BYTES + bytes) + PADDING_BYTES)
    }
}

impl Add for Room {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Room {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Mul<usize> for Room {
    type Output = Self;

    fn mul(self, copies: usize) -> Self {
        Self(self.0.saturating_mul(copies))
    }
}

impl std::iter::Sum for Room {
    fn sum<I: Iterator<Item = Self>>(rooms: I) -> Self {
        rooms.fold(Self::NONE, Add::add)
    }
}
