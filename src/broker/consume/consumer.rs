//! One consumer, and the deliveries that it has not acknowledged.

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroU64;
use std::ops::Range;
use std::rc::Rc;

use super::Filter;
use super::plain::Loose;
use super::reader::Reader;
use super::rivals::GroupKey;
use crate::broker::connections::Identity;
use crate::broker::{ConnectionId, ConsumerId, ConsumerSpec, Span, Tag};
use crate::store::{CursorId, DestinationId, Extent, Seq, Stamp, SubscriptionId};
use crate::time::Moment;

/// Whatever its prefetch and its acks of receipt say, a consumer is sent no more than this.
const MAX_UNACKNOWLEDGED: usize = 10_000_000;

pub enum Item {
    Stored {
        cursor: CursorId,
        seq: Seq,
        size: u32,
    },
    Loose(Rc<Loose>),
    /// Shown to a browser. Its ack settles nothing.
    Browsed,
}

pub struct Held {
    pub tag: Tag,
    pub item: Item,
    /// It reached the application, and no longer counts against the prefetch.
    pub is_received: bool,
    /// It told its subscriber that this many messages had been missed in all.
    pub told_missed: Option<NonZeroU64>,
}

/// The stored messages among `held`, with neighbours joined.
pub fn extents_of<'a>(
    held: impl IntoIterator<Item = &'a Held>,
) -> impl Iterator<Item = (CursorId, Extent)> {
    let stored = held.into_iter().filter_map(|held| match held.item {
        Item::Stored { cursor, seq, size } => Some((cursor, Extent::new(seq.alone(), size.into()))),
        Item::Loose(_) | Item::Browsed => None,
    });
    let mut stored = stored.peekable();
    std::iter::from_fn(move || {
        let (cursor, mut extent) = stored.next()?;
        while let Some((_, next)) =
            stored.next_if(|next| (next.0, next.1.first) == (cursor, extent.seqs().end))
        {
            extent.tally += next.tally;
        }
        Some((cursor, extent))
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Browse {
    /// Shows what was stored up to this stamp.
    Through(Stamp),
    Finished,
}

pub struct Consumer {
    pub id: ConsumerId,
    pub connection: ConnectionId,
    pub identity: Identity,
    pub spec: ConsumerSpec,
    /// A durable's consumer has none of its own: the subscription has it.
    pub(super) filter: Option<Rc<Filter>>,
    /// Through which it reads topics: its durable, or a transient one while it is behind.
    pub subscription: Option<SubscriptionId>,
    pub destinations: BTreeSet<DestinationId>,
    pub(super) reader: Reader,
    pub(super) browse: Option<Browse>,
    /// Topic messages handed straight to it, and not yet sent.
    pub(super) loose: VecDeque<Rc<Loose>>,
    /// Of those, and of the loose messages that it holds.
    pub(super) loose_bytes: usize,
    /// Loose messages that expired since it was last told.
    pub(super) loose_missed: u64,
    /// In dispatch order, and so by tag.
    held: VecDeque<Held>,
    unreceived: usize,
    /// Until when it waits for the one message that it has pulled.
    pub(super) pull: Option<Moment>,
    pub(super) is_blocked: bool,
    pub(super) groups: BTreeSet<GroupKey>,
    /// Consumers of lower priority that wait for it to have its turn.
    pub(super) followers: BTreeSet<(ConsumerId, CursorId)>,
    pub(super) last_serving: u64,
    pub dispatched: u64,
    /// It is a link, and no application.
    pub forwards: bool,
}

impl Consumer {
    pub(super) fn new(
        id: ConsumerId,
        connection: ConnectionId,
        identity: Identity,
        spec: ConsumerSpec,
    ) -> Self {
        Self {
            id,
            connection,
            identity,
            spec,
            filter: None,
            subscription: None,
            destinations: BTreeSet::new(),
            reader: Reader::default(),
            browse: None,
            loose: VecDeque::new(),
            loose_bytes: 0,
            loose_missed: 0,
            held: VecDeque::new(),
            unreceived: 0,
            pull: None,
            is_blocked: false,
            groups: BTreeSet::new(),
            followers: BTreeSet::new(),
            last_serving: 0,
            dispatched: 0,
            forwards: false,
        }
    }

    pub fn is_durable(&self) -> bool {
        self.spec.durable_name.is_some()
    }

    /// How many deliveries it holds, and how many loose messages wait for it.
    pub fn outstanding(&self) -> (u64, u64) {
        (self.held.len() as u64, self.loose.len() as u64)
    }

    pub(super) fn has_credit(&self) -> bool {
        (self.pull.is_some() || self.unreceived < self.spec.prefetch as usize)
            && self.held.len() < MAX_UNACKNOWLEDGED
    }

    pub(super) fn hold(&mut self, held: Held) {
        self.unreceived += 1;
        self.held.push_back(held);
    }

    pub(super) fn mark_received(&mut self, span: Span) {
        let slots = self.slots(span);
        for held in self.held.range_mut(slots).rev() {
            if !std::mem::replace(&mut held.is_received, true) {
                self.unreceived -= 1;
            } else if span.first.is_none() {
                break;
            }
        }
    }

    /// Moves the deliveries in `span` to the end of `released`.
    pub(super) fn release(&mut self, span: Span, released: &mut Vec<Held>) {
        for held in self.held.drain(self.slots(span)) {
            self.unreceived -= usize::from(!held.is_received);
            if let Item::Loose(loose) = &held.item {
                self.loose_bytes -= loose.size();
            }
            released.push(held);
        }
    }

    /// Takes back released deliveries that were not settled after all.
    pub(super) fn hold_again(&mut self, released: impl IntoIterator<Item = Held>) {
        for held in released {
            if let Item::Loose(loose) = &held.item {
                self.loose_bytes += loose.size();
            }
            self.held.push_back(Held {
                is_received: true,
                ..held
            });
        }
        self.held.make_contiguous().sort_by_key(|held| held.tag);
    }

    fn slots(&self, span: Span) -> Range<usize> {
        let start = span.first.map_or(0, |first| self.rank(first, false));
        start..self.rank(span.last, true).max(start)
    }

    /// How many held tags are below `tag`, or not above it. Most acks name the oldest.
    fn rank(&self, tag: Tag, inclusive: bool) -> usize {
        match self.held.front() {
            Some(oldest) if oldest.tag == tag => inclusive.into(),
            _ => self
                .held
                .partition_point(|held| held.tag < tag || inclusive && held.tag == tag),
        }
    }
}
