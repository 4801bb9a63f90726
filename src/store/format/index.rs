//! A segment's index: where each lane's records are. It can always be rebuilt from the segment.
//!
//! ```text
//! file:  | header | a frame listing each lane and its number of entries | entries, by lane and seq
//!
//!        0     8       16    24       28     32    36
//! entry: | seq | stamp | due | offset | size | CRC |
//! ```
//!
//! Each entry has its own CRC, so that a look-up checks only what it reads.

use std::collections::BTreeMap;
use std::ops::Range;

use byteorder::{ByteOrder, LittleEndian};

use super::frame::{Frame, Head, Scan, salted_crc};
use super::header::{FileKind, HEADER_LEN};
use super::record::Record;
use crate::message::Timestamp;
use crate::store::{Extent, LaneId, Seq, Stamp, Tally};

pub const ENTRY_LEN: usize = 36;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub seq: Seq,
    pub stamp: Stamp,
    /// As in [`Record::Message`]; [`Timestamp::NEVER`] for none.
    pub due: Timestamp,
    pub offset: u32,
    /// Of the whole frame.
    pub size: u32,
}

impl Entry {
    pub fn extent(&self) -> Extent {
        Extent {
            first: self.seq,
            tally: Tally::one(self.size.into()),
        }
    }

    fn encode(&self, salt: u32, at: usize) -> [u8; ENTRY_LEN] {
        let mut bytes = [0; ENTRY_LEN];
        LittleEndian::write_u64_into(&[self.seq.0, self.stamp.0, self.due.0], &mut bytes[..24]);
        LittleEndian::write_u32_into(&[self.offset, self.size], &mut bytes[24..32]);
        let checksum = salted_crc(salt, at, &bytes[..32]);
        LittleEndian::write_u32(&mut bytes[32..], checksum);
        bytes
    }

    fn decode(file: &[u8], salt: u32, at: usize) -> Result<Self, BadIndex> {
        let bytes = file.get(at..at + ENTRY_LEN).ok_or(BadIndex)?;
        let [seq, stamp, due] = [0, 8, 16].map(|at| LittleEndian::read_u64(&bytes[at..]));
        let [offset, size, checksum] = [24, 28, 32].map(|at| LittleEndian::read_u32(&bytes[at..]));
        if checksum != salted_crc(salt, at, &bytes[..32]) {
            return Err(BadIndex);
        }
        Ok(Self {
            seq: Seq(seq),
            stamp: Stamp(stamp),
            due: Timestamp(due),
            offset,
            size,
        })
    }
}

/// The index file is damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadIndex;

/// The index of a segment that has no index file yet.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct HeapIndex(pub BTreeMap<LaneId, Vec<Entry>>);

impl HeapIndex {
    /// From every intact record of a sealed segment.
    pub fn rebuild(segment: &[u8], salt: u32) -> Self {
        let mut index = Self::default();
        for frame in Scan::new(segment, salt).frames() {
            match Record::decode(frame.body) {
                Some((Record::Sealed, _)) => break,
                Some((record, _)) => index.extend(record.entry(&frame)),
                None => {}
            }
        }
        index
    }

    pub fn find(&self, lane: LaneId, seq: Seq) -> Option<Entry> {
        let entries = self.0.get(&lane)?;
        let found = search(entries.first()?.seq, entries.len(), seq, |slot| {
            Ok(entries[slot])
        });
        found.ok()?
    }

    /// Appends the index file from where `written` says that it has got to, until `out` holds
    /// `enough` bytes. Returns whether the file is complete.
    pub fn encode(
        &self,
        salt: u32,
        written: &mut Written,
        out: &mut Vec<u8>,
        enough: usize,
    ) -> bool {
        if written.bytes == 0 {
            let lanes: Vec<Listed> = self
                .0
                .iter()
                .map(|(lane, all)| (*lane, all[0].seq, all.len() as u32))
                .collect();
            out.extend(FileKind::Index.header(salt));
            let listing = Head::at(HEADER_LEN).frame(salt, out, |out| super::encode(&lanes, out));
            written.bytes = HEADER_LEN + listing;
        }
        for (lane, entries) in self.0.range(written.lane..) {
            written.lane = *lane;
            for entry in &entries[written.entries..] {
                if out.len() >= enough {
                    return false;
                }
                out.extend(entry.encode(salt, written.bytes));
                written.bytes += ENTRY_LEN;
                written.entries += 1;
            }
            written.entries = 0;
        }
        true
    }
}

impl Extend<(LaneId, Entry)> for HeapIndex {
    fn extend<I: IntoIterator<Item = (LaneId, Entry)>>(&mut self, entries: I) {
        for (lane, entry) in entries {
            self.0.entry(lane).or_default().push(entry);
        }
    }
}

/// How far [`HeapIndex::encode`] has got.
#[derive(Debug, Default)]
pub struct Written {
    bytes: usize,
    lane: LaneId,
    entries: usize,
}

/// A lane, its first seq in the segment, and its number of entries.
type Listed = (LaneId, Seq, u32);

/// Where each lane's entries are in an index file.
#[derive(Debug)]
pub struct Listing {
    salt: u32,
    lanes: BTreeMap<LaneId, (Seq, Range<usize>)>,
}

impl Listing {
    pub fn read(file: &[u8], salt: u32) -> Result<Self, BadIndex> {
        let frame = Frame::read(file, salt, HEADER_LEN).ok_or(BadIndex)?;
        let listed: Vec<Listed> = postcard::from_bytes(frame.body).map_err(|_| BadIndex)?;
        let mut end = frame.end();
        let lanes = listed.into_iter().map(|(lane, first, count)| {
            let start = end;
            end = start.saturating_add(count as usize * ENTRY_LEN);
            (lane, (first, start..end))
        });
        let lanes = lanes.collect();
        let is_whole = end == file.len() && FileKind::Index.salt_of("", file) == Ok(Some(salt));
        is_whole.then_some(Self { salt, lanes }).ok_or(BadIndex)
    }

    pub fn find(&self, file: &[u8], lane: LaneId, seq: Seq) -> Result<Option<Entry>, BadIndex> {
        let Some((first, bytes)) = self.lanes.get(&lane) else {
            return Ok(None);
        };
        search(*first, bytes.len() / ENTRY_LEN, seq, |slot| {
            Entry::decode(file, self.salt, bytes.start + slot * ENTRY_LEN)
        })
    }

    pub fn entries<'a>(
        &'a self,
        file: &'a [u8],
    ) -> impl Iterator<Item = Result<(LaneId, Entry), BadIndex>> + 'a {
        self.lanes.iter().flat_map(move |(lane, (_, bytes))| {
            let offsets = bytes.clone().step_by(ENTRY_LEN);
            offsets.map(move |at| Ok((*lane, Entry::decode(file, self.salt, at)?)))
        })
    }
}

/// A binary search whose first probe is right unless compaction has thinned the lane out.
fn search(
    first: Seq,
    count: usize,
    wanted: Seq,
    entry_in: impl Fn(usize) -> Result<Entry, BadIndex>,
) -> Result<Option<Entry>, BadIndex> {
    let mut slots = 0..count;
    let mut slot = (wanted.0.saturating_sub(first.0) as usize).min(count.saturating_sub(1));
    while !slots.is_empty() {
        let entry = entry_in(slot)?;
        match entry.seq.cmp(&wanted) {
            std::cmp::Ordering::Equal => return Ok(Some(entry)),
            std::cmp::Ordering::Less => slots.start = slot + 1,
            std::cmp::Ordering::Greater => slots.end = slot,
        }
        slot = slots.start.midpoint(slots.end);
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> (HeapIndex, Vec<u8>) {
        let mut index = HeapIndex::default();
        for (lane, seq) in [(20, 3), (36, 0), (20, 4), (20, 9), (36, 1), (20, 10)] {
            let (stamp, due) = (Stamp(seq + 100), Timestamp(lane));
            let entry = Entry {
                seq: Seq(seq),
                stamp,
                due,
                offset: seq as u32,
                size: 17,
            };
            index.extend([(LaneId(lane), entry)]);
        }
        let (mut file, mut written, mut is_complete) = (Vec::new(), Written::default(), false);
        while !is_complete {
            let mut slice = Vec::new();
            is_complete = index.encode(5, &mut written, &mut slice, 50);
            file.extend(slice);
        }
        (index, file)
    }

    #[test]
    fn a_file_written_in_slices_finds_what_the_heap_does() {
        let (index, file) = sample();
        let listing = Listing::read(&file, 5).unwrap();
        for lane in [20, 21, 36].map(LaneId) {
            for seq in (0..12).map(Seq) {
                let stored = index.0.get(&lane).into_iter().flatten();
                let expected = stored.copied().find(|entry| entry.seq == seq);
                assert_eq!(index.find(lane, seq), expected);
                assert_eq!(listing.find(&file, lane, seq), Ok(expected));
            }
        }
    }

    #[test]
    fn every_flipped_byte_is_noticed() {
        let (_, file) = sample();
        for at in 0..file.len() {
            let mut file = file.clone();
            file[at] ^= 0x10;
            let listing = Listing::read(&file, 5);
            let is_sound = listing.is_ok_and(|listing| listing.entries(&file).all(|e| e.is_ok()));
            assert!(!is_sound, "byte {at}");
        }
    }
}
