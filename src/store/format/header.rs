//! The 20 bytes that every file starts with.
//!
//! ```text
//! 0       8         12     16       20
//! | magic | version | salt | CRC-32 |
//! ```

use byteorder::{ByteOrder, LittleEndian};

use crate::store::error::{Result, StoreError};

pub const HEADER_LEN: usize = 20;
/// The version that is written. Each version only adds kinds of records and fields to the one
/// before, so one reader serves them all.
pub const FORMAT_VERSION: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Segment,
    Index,
    Checkpoint,
    Reserve,
}

impl FileKind {
    fn magic(self) -> &'static [u8; 8] {
        match self {
            Self::Segment => b"RSTNTSEG",
            Self::Index => b"RSTNTIDX",
            Self::Checkpoint => b"RSTNTCKP",
            Self::Reserve => b"RSTNTRSV",
        }
    }

    pub fn header(self, salt: u32) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        header[..8].copy_from_slice(self.magic());
        LittleEndian::write_u32_into(&[FORMAT_VERSION, salt], &mut header[8..16]);
        let checksum = crc32fast::hash(&header[..16]);
        LittleEndian::write_u32(&mut header[16..], checksum);
        header
    }

    /// The salt, or `None` if the header is damaged. An intact header of a later version is an
    /// error, so that such a file is never taken for a damaged one.
    pub fn salt_of(self, file: &str, bytes: &[u8]) -> Result<Option<u32>> {
        let Some(header) = bytes.first_chunk::<HEADER_LEN>() else {
            return Ok(None);
        };
        let [version, salt, checksum] = [8, 12, 16].map(|at| LittleEndian::read_u32(&header[at..]));
        if !header.starts_with(self.magic()) || checksum != crc32fast::hash(&header[..16]) {
            return Ok(None);
        }
        if !(1..=FORMAT_VERSION).contains(&version) {
            return Err(StoreError::UnknownVersion {
                file: file.into(),
                version,
            });
        }
        Ok(Some(salt))
    }
}
