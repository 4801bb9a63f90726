//! Reads a segment from its start, telling a torn tail from damage.

use std::ops::Range;

use super::frame::{Found, Frame, Scan};
use super::header::HEADER_LEN;
use super::record::{Record, SEAL_LEN};

/// For a segment that is known to have been flushed to its end.
pub const ALL_FLUSHED: usize = usize::MAX;

/// What bytes that hold no record are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GapKind {
    /// Never flushed, so never confirmed: a write that power loss tore, or room never used.
    /// The log ends here, and intact records beyond must not come back.
    Tail,
    /// Flushed once. The log goes on after it.
    Damage,
    /// Damage that runs on into the tail.
    DamagedTail,
}

impl GapKind {
    /// `flushed` is the highest offset that anything on the disk shows to have been flushed.
    pub fn of(gap: &Range<usize>, flushed: usize) -> Self {
        match (gap.start < flushed, gap.end <= flushed) {
            (false, _) => Self::Tail,
            (true, true) => Self::Damage,
            (true, false) => Self::DamagedTail,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Reading {
    /// Where the last record that counts ends.
    pub end: usize,
    /// Below this the segment is known to have been flushed.
    pub flushed: usize,
    pub is_sealed: bool,
    /// An empty range at the end of the file says that it is cut short.
    pub damage: Vec<Range<usize>>,
}

impl Reading {
    /// Shows `visit` each record that counts: a group only once it is known to be whole.
    /// `flushed` is what is known from outside the segment.
    pub fn of<'a, E>(
        file: &'a [u8],
        salt: u32,
        flushed: usize,
        mut visit: impl FnMut(Frame<'a>) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut reading = Self {
            end: HEADER_LEN,
            flushed,
            is_sealed: false,
            damage: Vec::new(),
        };
        let (mut scan, mut group) = (Scan::new(file, salt), Vec::new());
        let mut last_gap = file.len()..file.len();
        while let Some(found) = scan.next() {
            match found {
                Found::Frame(frame) => {
                    reading.flushed = reading.flushed.max(frame.head.flushed);
                    group.push(frame);
                    if !frame.head.continues {
                        reading.end = frame.end();
                        group.drain(..).try_for_each(&mut visit)?;
                    }
                    if frame.size() == SEAL_LEN
                        && matches!(Record::decode(frame.body), Some((Record::Sealed, _)))
                    {
                        return Ok(Self {
                            is_sealed: true,
                            ..reading
                        });
                    }
                }
                Found::Gap(gap) => {
                    if reading.damage.is_empty() && reading.flushed != ALL_FLUSHED {
                        let marks = scan.clone().frames().map(|frame| frame.head.flushed);
                        reading.flushed = marks.fold(reading.flushed, usize::max);
                    }
                    if gap.end == file.len()
                        || GapKind::of(&gap, reading.flushed) != GapKind::Damage
                    {
                        last_gap = gap;
                        break;
                    }
                    reading.damage.push(gap);
                }
            }
        }
        if GapKind::of(&last_gap, reading.flushed) != GapKind::Tail {
            // A group ends before any flush, so what is left of this one was confirmed.
            reading.end = group.last().map_or(reading.end, Frame::end);
            group.into_iter().try_for_each(visit)?;
            reading
                .damage
                .push(last_gap.start..last_gap.end.min(reading.flushed));
        }
        Ok(reading)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_damage_exactly_where_it_was_once_flushed() {
        assert_eq!(GapKind::of(&(100..150), 100), GapKind::Tail);
        assert_eq!(GapKind::of(&(100..150), 101), GapKind::DamagedTail);
        assert_eq!(GapKind::of(&(100..150), 150), GapKind::Damage);
    }
}
