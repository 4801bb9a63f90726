//! Reading messages back. One that turns out damaged is reported and removed, never handed out.

use super::error::{Damage, Effect, Result};
use super::format::frame::{FRAME_HEAD_LEN, Frame};
use super::format::index::{BadIndex, Entry, HeapIndex};
use super::format::names::SegmentName;
use super::format::record::Record;
use super::{Cause, CursorId, Extent, LaneId, SegmentId, Seq, Stamp, Store};
use crate::message::{Message, Timestamp};

/// Where a live record is. It is valid until the store's next upkeep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Located {
    pub(super) lane: LaneId,
    pub(super) segment: SegmentId,
    pub(super) entry: Entry,
}

impl Located {
    pub fn lane(&self) -> LaneId {
        self.lane
    }

    pub fn seq(&self) -> Seq {
        self.entry.seq
    }

    pub fn stamp(&self) -> Stamp {
        self.entry.stamp
    }

    /// When it expires or, if it is scheduled, when it is to be published.
    pub fn due(&self) -> Timestamp {
        self.entry.due
    }

    /// The bytes that its record takes.
    pub fn size(&self) -> u32 {
        self.entry.size
    }

    pub fn extent(&self) -> Extent {
        self.entry.extent()
    }
}

/// A message that has been checked. The store can be asked, but not changed, while it is in hand.
pub struct Loaded<'a> {
    pub store: &'a Store,
    pub message: Message<'a>,
    pub encoded: &'a [u8],
}

impl Store {
    /// Looks a message up in its index, without touching the message. `None` if it is gone, which
    /// it then may be because this call found it lost.
    pub fn locate(&mut self, lane: LaneId, seq: Seq) -> Option<Located> {
        let row = self.state.lanes.get(&lane)?;
        if seq >= row.end || row.gone.contains(seq) {
            return None;
        }
        let stored = self.find(lane, seq);
        if stored.is_none() {
            let segment = self
                .state
                .placement
                .run_of(lane, seq)
                .map(|(_, run)| run.segment);
            self.lose(lane, Extent::new(seq.alone(), 0), segment, 0);
        }
        stored
    }

    /// Checks the record, and makes it available to [`Self::body`] until the next load.
    #[must_use]
    pub(super) fn load(&mut self, stored: &Located) -> bool {
        if self.buffered(stored).is_some() {
            return true;
        }
        let Some(name) = self.name_of(stored.segment) else {
            return false;
        };
        if name != self.log.name() {
            let opened = self
                .segment_cache
                .open(self.space.disk.as_mut(), name)
                .map(|_| ());
            if self.or_stop(opened).is_err() {
                return false;
            }
        }
        let is_intact = self.is_intact(stored, name.salt).is_some();
        if !is_intact {
            let Located {
                lane,
                segment,
                entry,
            } = *stored;
            self.lose(lane, entry.extent(), Some(segment), entry.offset);
        }
        is_intact
    }

    /// Whether the message can be read without waiting for the drive. If not, it is on its way.
    pub fn is_warm(&mut self, located: &Located) -> bool {
        let start = located.entry.offset as usize;
        located.segment == self.log.name().id
            || self
                .segment_cache
                .is_warm(located.segment, start..start + located.size() as usize)
    }

    /// `None` if the record is damaged, in which case it is reported and has left its lane.
    pub fn read(&mut self, located: &Located) -> Option<Loaded<'_>> {
        if !self.load(located) {
            return None;
        }
        let record = self.body(located).and_then(Record::decode);
        let (_, encoded) = record.expect("a loaded record decodes");
        let message = Message::decode(encoded).expect("a loaded message decodes");
        Some(Loaded {
            store: self,
            message,
            encoded,
        })
    }

    /// The lane's first live message from `from` on.
    pub fn next_live(&mut self, lane: LaneId, from: Seq) -> Option<Located> {
        self.first_found(lane, from, |store, from| store.lane(lane)?.next_live(from))
    }

    /// The cursor's first pending message from `from` on, whether it is in flight or not.
    pub fn next_owed(&mut self, cursor: CursorId, from: Seq) -> Option<Located> {
        self.first_found(cursor.lane, from, |store, from| {
            store.cursor(cursor)?.next_owed(from)
        })
    }

    /// Like [`Self::next_owed`], but passing over what is in flight.
    pub fn next_waiting(&mut self, cursor: CursorId, from: Seq) -> Option<Located> {
        self.first_found(cursor.lane, from, |store, from| {
            store.cursor(cursor)?.next_waiting(from)
        })
    }

    /// Passes over the messages that turn out lost. `next` gives only live ones.
    fn first_found(
        &mut self,
        lane: LaneId,
        mut from: Seq,
        next: impl Fn(&Self, Seq) -> Option<Seq>,
    ) -> Option<Located> {
        loop {
            let seq = next(self, from)?;
            if let Some(found) = self.find(lane, seq).or_else(|| self.locate(lane, seq)) {
                return Some(found);
            }
            from = seq.next();
        }
    }

    pub(super) fn body(&self, loaded: &Located) -> Option<&[u8]> {
        let from_file = || {
            self.segment_bytes(loaded.segment)?
                .get(loaded.entry.offset as usize..)
        };
        self.buffered(loaded)
            .or_else(from_file)?
            .get(FRAME_HEAD_LEN..loaded.entry.size as usize)
    }

    pub(super) fn find(&mut self, lane: LaneId, seq: Seq) -> Option<Located> {
        if let Some((&segment, newest)) = self.heap_indexes.last_key_value()
            && let Some(entry) = newest.find(lane, seq)
        {
            return Some(Located {
                lane,
                segment,
                entry,
            });
        }
        let segment = self.state.placement.run_of(lane, seq)?.1.segment;
        let found = self.find_in(segment, lane, seq);
        self.or_stop(found).ok()?.map(|entry| Located {
            lane,
            segment,
            entry,
        })
    }

    pub(super) fn name_of(&self, segment: SegmentId) -> Option<SegmentName> {
        self.state
            .placement
            .segments
            .get(&segment)
            .map(|segment| segment.name)
    }

    /// Upkeep writes it out afterwards.
    pub(super) fn rebuild_index(&mut self, name: SegmentName) -> Result<&HeapIndex> {
        let segment = &self
            .segment_cache
            .open(self.space.disk.as_mut(), name)?
            .file;
        let index = HeapIndex::rebuild(segment.bytes(), name.salt);
        self.upkeep.request_review();
        Ok(self.heap_indexes.entry(name.id).or_insert(index))
    }

    fn find_in(&mut self, segment: SegmentId, lane: LaneId, seq: Seq) -> Result<Option<Entry>> {
        if let Some(index) = self.heap_indexes.get(&segment) {
            return Ok(index.find(lane, seq));
        }
        let Some(name) = self.name_of(segment) else {
            return Ok(None);
        };
        let index = self
            .segment_cache
            .open(self.space.disk.as_mut(), name)?
            .index
            .as_ref();
        match index
            .ok_or(BadIndex)
            .and_then(|(file, listing)| listing.find(file.bytes(), lane, seq))
        {
            Ok(found) => Ok(found),
            Err(BadIndex) => {
                let effect = Effect::NothingLost("the index is damaged, and is rebuilt");
                self.report(Damage {
                    file: name.index_file(),
                    offset: 0,
                    effect,
                });
                Ok(self.rebuild_index(name)?.find(lane, seq))
            }
        }
    }

    fn buffered(&self, stored: &Located) -> Option<&[u8]> {
        let is_active = stored.segment == self.log.name().id;
        self.log
            .buffered(stored.entry.offset as usize)
            .filter(|_| is_active)
    }

    pub(super) fn segment_bytes(&self, segment: SegmentId) -> Option<&[u8]> {
        if segment == self.log.name().id {
            return Some(self.log.file());
        }
        self.segment_cache
            .get(segment)
            .map(|opened| opened.file.bytes())
    }

    fn is_intact(&self, stored: &Located, salt: u32) -> Option<()> {
        let file = self.segment_bytes(stored.segment)?;
        let frame = Frame::read(file, salt, stored.entry.offset as usize)?;
        let (record, message) = Record::decode(frame.body)?;
        let is_readable = stored.lane == LaneId::CATALOG || Message::decode(message).is_ok();
        (is_readable && record.entry(&frame) == Some((stored.lane, stored.entry))).then_some(())
    }

    fn lose(&mut self, lane: LaneId, extent: Extent, segment: Option<SegmentId>, offset: u32) {
        if self.healthy().is_err() {
            return;
        }
        let name = segment.and_then(|segment| self.name_of(segment));
        let file = name.map_or_else(|| "the log".into(), SegmentName::file);
        let effect = Effect::Message {
            destination: self.state.home_of(lane),
            name: self.state.describe(lane, &extent.seqs()),
        };
        self.report(Damage {
            file,
            offset: offset.into(),
            effect,
        });
        self.remove(lane, Cause::Lost, &[extent]);
    }
}
