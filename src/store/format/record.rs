//! The records of the log. Applied in order, they give the store's whole state.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::catalog::{Destination, Namespace, Status, Subscription};
use super::frame::{FRAME_HEAD_LEN, Frame};
use super::index::Entry;
use super::names::SegmentName;
use crate::message::Timestamp;
use crate::message::encoding::{Reader, Writer};
use crate::store::{
    Cause, CursorId, DestinationId, Extent, LaneId, Outcomes, SegmentId, Seq, Stamp, SubscriptionId,
};

/// The size of a framed [`Record::Sealed`], which every segment keeps room for.
pub const SEAL_LEN: usize = FRAME_HEAD_LEN + 1;

/// Nearly every record is a [`Record::Message`], so its `postcard` form is coded by hand.
const MESSAGE_TAG: u8 = 2;
/// The most that one takes without its message.
pub const MESSAGE_RECORD_BOUND: usize = 42;

pub fn encode_message_record(
    lane: LaneId,
    seq: Seq,
    stamp: Stamp,
    due: Option<Timestamp>,
    out: &mut Vec<u8>,
) {
    out.push(MESSAGE_TAG);
    out.put_number(lane.0);
    out.put_number(seq.0);
    out.put_number(stamp.0);
    out.push(due.is_some().into());
    if let Some(due) = due {
        out.put_number(due.0);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record<'a> {
    /// Says nothing but what its frame does: how far the log was flushed, or that a group ends.
    Mark,
    /// The last record of a segment. The log goes on in the segment with the next id.
    Sealed,
    /// The encoded message follows, to the end of the frame.
    Message {
        lane: LaneId,
        seq: Seq,
        stamp: Stamp,
        /// When it expires or, if it is scheduled, when it is to be published.
        due: Option<Timestamp>,
    },
    /// One subscription's dealings with some messages.
    #[serde(rename = "moved")]
    CursorUpdate {
        cursor: CursorId,
        change: Change,
        extents: Cow<'a, [Extent]>,
    },
    /// Messages that no subscription is owed any more. `cause` counts for those that still were.
    Removed {
        lane: LaneId,
        cause: Cause,
        extents: Cow<'a, [Extent]>,
    },
    /// Creates or redefines. It takes the place `seq` in the catalog lane.
    Destination {
        seq: Seq,
        id: DestinationId,
        definition: Cow<'a, Destination>,
        /// Subscriptions that are owed its messages from now on, unless they already are.
        subscribers: Cow<'a, [SubscriptionId]>,
    },
    DestinationDeleted {
        id: DestinationId,
    },
    /// Creates or redefines. It takes the place `seq` in the catalog lane.
    Subscription {
        seq: Seq,
        id: SubscriptionId,
        definition: Cow<'a, Subscription>,
        /// Every lane it reads, and a place below which it is owed nothing there. In a lane that
        /// is new to it, that is the lane's end.
        starts: Cow<'a, [(LaneId, Seq)]>,
    },
    SubscriptionDeleted {
        id: SubscriptionId,
    },
    #[serde(rename = "noted")]
    SubscriptionStatus {
        id: SubscriptionId,
        #[serde(rename = "notes")]
        status: Status,
    },
    /// Counts messages that went by without being stored.
    #[serde(rename = "passed")]
    UnstoredCounts {
        destination: DestinationId,
        published: u64,
        outcomes: Outcomes,
    },
    /// The message of this number from this producer has been taken.
    Produced {
        producer: &'a str,
        sequence: u64,
        /// The producer is remembered however long it stays silent.
        pinned: bool,
    },
    /// Forgets the producers that have been silent since before this stamp.
    ProducersForgotten {
        before: Stamp,
    },
    /// `output` holds whatever is live in `inputs`, whose files can now be deleted.
    #[serde(rename = "swapped")]
    Compacted {
        inputs: Vec<SegmentId>,
        output: Option<(SegmentName, u32)>,
    },
    /// The subscription is owed what the destination gets from now on. Compaction does not carry
    /// this record along, so it is only for subscriptions that a restart deletes.
    Attached {
        subscription: SubscriptionId,
        destination: DestinationId,
    },
    /// The stamps from `from` on are this many milliseconds ahead of the wall clock.
    ClockOffset {
        from: Stamp,
        millis: u64,
    },
    /// Sets an attribute or, without a value, removes it.
    Attribute {
        namespace: Namespace,
        key: &'a str,
        value: Option<&'a [u8]>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// In flight to a consumer.
    Dispatched,
    /// Back from a consumer. If `seen`, the next delivery is a repeat.
    Returned {
        seen: bool,
    },
    Settled(Cause),
    /// Settled before, and owed again.
    Revived,
    /// Back from a consumer because the broker stopped. The next delivery is a repeat, but the
    /// application is not known to have failed the message.
    Interrupted,
}

impl<'a> Record<'a> {
    /// The record, and the bytes that follow it.
    #[inline]
    pub fn decode(body: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let [MESSAGE_TAG, fields @ ..] = body else {
            return postcard::take_from_bytes(body).ok();
        };
        let mut reader = Reader::new(fields);
        let (lane, seq, stamp) = (
            reader.number().ok()?,
            reader.number().ok()?,
            reader.number().ok()?,
        );
        let due = match reader.byte().ok()? {
            0 => None,
            1 => Some(Timestamp(reader.number().ok()?)),
            _ => return None,
        };
        Some((
            Self::Message {
                lane: LaneId(lane),
                seq: Seq(seq),
                stamp: Stamp(stamp),
                due,
            },
            reader.rest(),
        ))
    }

    /// The id of what a definition defines.
    pub fn subject(&self) -> Option<u64> {
        match self {
            Self::Destination { id, .. } => Some(id.0),
            Self::Subscription { id, .. } => Some(id.0),
            _ => None,
        }
    }

    /// Gives a definition its place in the catalog lane.
    pub fn place_in_catalog(&mut self, place: Seq) {
        if let Self::Destination { seq, .. } | Self::Subscription { seq, .. } = self {
            *seq = place;
        }
    }

    /// The index entry for this record in `frame`, if it is one that has a place in a lane.
    pub fn entry(&self, frame: &Frame<'_>) -> Option<(LaneId, Entry)> {
        self.entry_at(frame.head.offset, frame.size())
    }

    pub fn entry_at(&self, offset: usize, size: usize) -> Option<(LaneId, Entry)> {
        let (lane, seq, stamp, due) = match *self {
            Self::Message {
                lane,
                seq,
                stamp,
                due,
            } => (lane, seq, stamp, due),
            Self::Destination { seq, .. } | Self::Subscription { seq, .. } => {
                (LaneId::CATALOG, seq, Stamp(0), None)
            }
            _ => return None,
        };
        let (offset, size) = (offset as u32, size as u32);
        let due = due.unwrap_or(Timestamp::NEVER);
        Some((
            lane,
            Entry {
                seq,
                stamp,
                due,
                offset,
                size,
            },
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_record_is_coded_as_postcard_would() {
        for (number, due) in [
            (0, None),
            (300, Some(Timestamp(5))),
            (u64::MAX, Some(Timestamp::NEVER)),
        ] {
            let (lane, seq, stamp, mut bytes) =
                (LaneId(number), Seq(number / 2), Stamp(number), Vec::new());
            encode_message_record(lane, seq, stamp, due, &mut bytes);
            let record = Record::Message {
                lane,
                seq,
                stamp,
                due,
            };
            assert_eq!(bytes, postcard::to_stdvec(&record).unwrap());
            assert!(bytes.len() <= MESSAGE_RECORD_BOUND);
            bytes.push(7);
            assert_eq!(Record::decode(&bytes), Some((record, &[7][..])));
        }
    }
}
