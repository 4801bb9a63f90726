//! The checked frame around every record.
//!
//! ```text
//! 0        4         8          12         16
//! | length | flushed | body CRC | head CRC | body ...
//! ```
//!
//! The length's top bit says that the record's atomic group goes on. The head CRC covers the
//! twelve bytes before it, the file's salt and the frame's offset: neither stale bytes nor a
//! payload that looks like a frame can pass for one, and testing an offset takes constant time.

use std::ops::Range;

use byteorder::{ByteOrder, LittleEndian};

use super::header::HEADER_LEN;

pub const FRAME_HEAD_LEN: usize = 16;
const CONTINUES: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// Where the frame starts in its file.
    pub offset: usize,
    /// Everything below this offset had been flushed when the frame was written.
    pub flushed: usize,
    /// The record counts only if the rest of its group is there too.
    pub continues: bool,
}

impl Head {
    /// For a file that is flushed whole before it gets its name.
    pub fn at(offset: usize) -> Self {
        Self {
            offset,
            flushed: 0,
            continues: false,
        }
    }

    /// Appends a frame around what `body` appends, and returns the frame's size.
    pub fn frame(self, salt: u32, out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) -> usize {
        let start = out.len();
        out.extend([0; FRAME_HEAD_LEN]);
        body(out);
        let (head, body) = out[start..].split_at_mut(FRAME_HEAD_LEN);
        let length = body.len() as u32 | if self.continues { CONTINUES } else { 0 };
        let fields = [length, self.flushed as u32, crc32fast::hash(body)];
        LittleEndian::write_u32_into(&fields, &mut head[..12]);
        let checksum = salted_crc(salt, self.offset, &head[..12]);
        LittleEndian::write_u32(&mut head[12..], checksum);
        out.len() - start
    }
}

/// A checksum that holds only in one place of one file.
pub fn salted_crc(salt: u32, offset: usize, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt ^ offset as u32);
    hasher.update(bytes);
    hasher.finalize()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub head: Head,
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The intact frame at `offset` of `file`, if there is one.
    pub fn read(file: &'a [u8], salt: u32, offset: usize) -> Option<Self> {
        let (head, rest) = file.get(offset..)?.split_first_chunk::<FRAME_HEAD_LEN>()?;
        let [length, flushed, body_crc, head_crc] =
            [0, 4, 8, 12].map(|at| LittleEndian::read_u32(&head[at..]));
        let body = rest.get(..(length & !CONTINUES) as usize)?;
        let (flushed, continues) = (flushed as usize, length & CONTINUES != 0);
        let is_intact = !body.is_empty()
            && flushed <= offset
            && head_crc == salted_crc(salt, offset, &head[..12])
            && body_crc == crc32fast::hash(body);
        is_intact.then_some(Self {
            head: Head {
                offset,
                flushed,
                continues,
            },
            body,
        })
    }

    pub fn size(&self) -> usize {
        FRAME_HEAD_LEN + self.body.len()
    }

    pub fn end(&self) -> usize {
        self.head.offset + self.size()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found<'a> {
    Frame(Frame<'a>),
    /// Bytes that hold no intact frame, up to the next one or the end of the file.
    Gap(Range<usize>),
}

/// Walks a file, finding the frames that lie beyond unreadable bytes too.
#[derive(Clone)]
pub struct Scan<'a> {
    file: &'a [u8],
    salt: u32,
    offset: usize,
}

impl<'a> Scan<'a> {
    pub fn new(file: &'a [u8], salt: u32) -> Self {
        Self {
            file,
            salt,
            offset: HEADER_LEN,
        }
    }

    pub fn frames(self) -> impl Iterator<Item = Frame<'a>> {
        self.filter_map(|found| match found {
            Found::Frame(frame) => Some(frame),
            Found::Gap(_) => None,
        })
    }

    fn next_frame_after(&self, mut offset: usize) -> usize {
        const BLANK: [u8; 256] = [0; 256];
        loop {
            // A segment's unused room is zeros, and no frame starts with four of them.
            let is_blank = self.file[offset..].starts_with(&BLANK);
            offset += if is_blank { BLANK.len() - 3 } else { 1 };
            offset = self.next_plausible(offset);
            if offset == self.file.len() || Frame::read(self.file, self.salt, offset).is_some() {
                return offset;
            }
        }
    }

    /// Passes quickly over the old messages in a reused segment. A frame's `flushed` lies within
    /// its file, so in a segment of the usual size its highest byte is 0, 1 or 2.
    fn next_plausible(&self, offset: usize) -> usize {
        const HIGHEST_BYTE_OF_FLUSHED: usize = 7;
        if self.file.len() > 3 << 24 {
            return offset;
        }
        self.file
            .get(offset + HIGHEST_BYTE_OF_FLUSHED..)
            .and_then(|rest| memchr::memchr3(0, 1, 2, rest))
            .map_or(self.file.len(), |distance| offset + distance)
    }
}

impl<'a> Iterator for Scan<'a> {
    type Item = Found<'a>;

    fn next(&mut self) -> Option<Found<'a>> {
        let start = self.offset;
        if start >= self.file.len() {
            return None;
        }
        if let Some(frame) = Frame::read(self.file, self.salt, start) {
            self.offset = frame.end();
            return Some(Found::Frame(frame));
        }
        self.offset = self.next_frame_after(start);
        Some(Found::Gap(start..self.offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SALT: u32 = 7;

    fn file_of(bodies: &[&[u8]]) -> Vec<u8> {
        let mut file = vec![0; HEADER_LEN];
        for body in bodies {
            Head::at(file.len()).frame(SALT, &mut file, |out| out.extend(*body));
        }
        file
    }

    fn bodies(file: &[u8], salt: u32) -> Vec<&[u8]> {
        Scan::new(file, salt)
            .frames()
            .map(|frame| frame.body)
            .collect()
    }

    #[test]
    fn any_flipped_bit_costs_only_its_own_frame() {
        let file = file_of(&[b"one", b"two", b"six"]);
        let size = FRAME_HEAD_LEN + 3;
        for bit in (HEADER_LEN + size) * 8..(HEADER_LEN + 2 * size) * 8 {
            let mut file = file.clone();
            file[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(bodies(&file, SALT), [b"one", b"six"], "bit {bit}");
        }
    }

    #[test]
    fn a_frame_holds_only_under_its_own_salt_and_offset() {
        let inner = file_of(&[b"inner"]);
        assert!(bodies(&inner, SALT + 1).is_empty());
        let mut outer = file_of(&[&inner[HEADER_LEN..]]);
        outer[HEADER_LEN] ^= 1;
        assert!(bodies(&outer, SALT).is_empty());
    }

    #[test]
    fn a_frame_is_found_behind_old_messages_however_far_the_file_was_flushed() {
        for offset in [HEADER_LEN + 1, 1 << 24, 2 << 24, (3 << 24) - 19, 3 << 24] {
            let mut file = vec![0; offset];
            file[offset.saturating_sub(1000)..].fill(b'x');
            let head = Head {
                flushed: offset,
                ..Head::at(offset)
            };
            head.frame(SALT, &mut file, |out| out.extend(b"new"));
            assert_eq!(bodies(&file, SALT), [b"new"], "at {offset}");
        }
    }

    #[test]
    fn a_frame_whose_length_starts_with_zeros_is_found_behind_any_run_of_zeros() {
        let body = vec![1; 1 << 16];
        for blank in 240..530 {
            let mut file = vec![0; HEADER_LEN + blank];
            Head::at(file.len()).frame(SALT, &mut file, |out| out.extend(&body));
            assert_eq!(bodies(&file, SALT).len(), 1, "behind {blank} zeros");
        }
    }
}
