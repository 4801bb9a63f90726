//! A walk through every record that is still in a segment, dead ones too, in log order. It may
//! pause for as long as it likes: after a compaction it reads some records again, and misses none
//! that is live.

use super::format::frame::Frame;
use super::format::header::HEADER_LEN;
use super::format::names::SegmentName;
use super::format::record::Record;
use super::{Position, SegmentId, Store};

/// How many unreadable bytes one step passes over.
const GAP_STEP: usize = 256;

pub struct LogWalk {
    /// `None` before the first segment.
    name: Option<SegmentName>,
    offset: usize,
    /// The end of the log when the walk began.
    start: Position,
}

impl LogWalk {
    pub fn segment(&self) -> SegmentId {
        self.name.map(|name| name.id).unwrap_or_default()
    }

    /// Whether all that is left was written after the walk began.
    pub fn has_passed_its_start(&self) -> bool {
        (self.segment(), self.offset) >= (self.start.segment, self.start.offset as usize)
    }
}

impl Store {
    pub fn start_walk(&self) -> LogWalk {
        LogWalk {
            name: None,
            offset: HEADER_LEN,
            start: self.log.position(),
        }
    }

    /// Makes the walk's next record available to [`Self::record_at`]. `None` at the end.
    pub fn next_place(&mut self, walk: &mut LogWalk) -> Option<Position> {
        loop {
            let segments = &self.state.placement.segments;
            let at_or_before = segments.range(..=walk.segment()).next_back();
            let mut segment = *at_or_before.or_else(|| segments.iter().next())?.1;
            if walk.name != Some(segment.name) {
                (walk.name, walk.offset) = (Some(segment.name), HEADER_LEN);
            }
            while segment
                .length
                .is_some_and(|length| walk.offset >= length as usize)
            {
                segment = *segments.range(SegmentId(segment.name.id.0 + 1)..).next()?.1;
                (walk.name, walk.offset) = (Some(segment.name), HEADER_LEN);
            }
            if segment.name != self.log.name() {
                let opened = self
                    .segment_cache
                    .open(self.space.disk.as_mut(), segment.name)
                    .map(drop);
                self.or_stop(opened).ok()?;
            } else if walk.offset + self.log.unwritten() >= self.log.end() {
                // The latest changes may not have reached the file yet, nor even the buffer.
                self.write_out().ok()?;
                if segment.name != self.log.name() {
                    continue;
                }
                if walk.offset >= self.log.end() {
                    return None;
                }
            }
            return Some(Position {
                segment: segment.name.id,
                offset: walk.offset as u32,
            });
        }
    }

    /// The record and the bytes behind it, with the walk moved past them. `None` at damage, of
    /// which the walk then passes over a little.
    pub fn record_at(&self, place: Position, walk: &mut LogWalk) -> Option<(Record<'_>, &[u8])> {
        let offset = walk.offset;
        walk.offset += GAP_STEP;
        let (file, salt) = (self.segment_bytes(place.segment)?, walk.name?.salt);
        let frame = (offset..walk.offset).find_map(|offset| Frame::read(file, salt, offset))?;
        if frame.head.offset > offset {
            walk.offset = frame.head.offset;
            return None;
        }
        let decoded = Record::decode(frame.body);
        let is_last = matches!(decoded, Some((Record::Sealed, _)));
        walk.offset = if is_last { file.len() } else { frame.end() };
        decoded
    }
}
