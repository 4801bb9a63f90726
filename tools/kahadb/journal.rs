//! The files `db-N.log`: batches of records, each batch with a checksum.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use restante::cli::{Explain, Failure};

use super::records::Record;
use crate::target::progress;

/// A batch opens with this, and then the length and the Adler-32 of its records.
const BATCH_MARK: &[u8] = b"\0\0\0\x1c\x02WRITE BATCH";
const BATCH_HEADER_BYTES: usize = BATCH_MARK.len() + 12;
const END_MARK: &[u8] = b"-qMa4";
/// A record opens with its size, which includes this header, and a type byte.
const RECORD_HEADER_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub file: u32,
    pub offset: u32,
}

pub struct Journal {
    pub folder: PathBuf,
    files: Vec<u32>,
    /// The files that messages were last read from.
    loaded: std::cell::RefCell<BTreeMap<u32, std::fs::File>>,
}

impl Journal {
    /// `None` if the folder holds no journal.
    pub fn open(folder: &Path) -> Result<Option<Self>, Failure> {
        let entries = folder
            .read_dir()
            .and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = entries.explain(format_args!("cannot read {}", folder.display()))?;
        let number = |entry: &std::fs::DirEntry| {
            entry
                .file_name()
                .to_str()?
                .strip_prefix("db-")?
                .strip_suffix(".log")?
                .parse()
                .ok()
        };
        let mut files: Vec<_> = entries.iter().filter_map(number).collect();
        files.sort_unstable();
        Ok((!files.is_empty()).then(|| Self {
            folder: folder.into(),
            files,
            loaded: Default::default(),
        }))
    }

    fn path(&self, file: u32) -> PathBuf {
        self.folder.join(format!("db-{file}.log"))
    }

    pub fn damage(&self, at: Location, cause: impl Display) -> Failure {
        Failure::Failed(format!(
            "{}, offset {}: {cause}",
            self.path(at.file).display(),
            at.offset
        ))
    }

    /// Checks every batch, and visits the records from `from` on. A batch after `intact_through`
    /// that is bad and has none after it was cut off by a crash, and was never confirmed.
    pub fn scan(
        &self,
        from: Location,
        intact_through: Location,
        mut visit: impl FnMut(Location, Record),
    ) -> Result<(), Failure> {
        let bar = progress("Reading the journal", self.files.len());
        for &file in &self.files {
            let bytes = std::fs::read(self.path(file))
                .explain(format_args!("cannot read {}", self.path(file).display()))?;
            let at = |offset: usize| Location {
                file,
                offset: offset as u32,
            };
            if bytes.is_empty() && (self.files.len() == 1 || self.files.last() != Some(&file)) {
                return Err(self.damage(at(0), "the file is empty"));
            }
            let mut offset = 0;
            while let Some(records) = batch(&bytes[offset..]) {
                offset += BATCH_HEADER_BYTES;
                let end = offset + records.len();
                while offset < end {
                    let record = record(&bytes[offset..end])
                        .ok_or_else(|| self.damage(at(offset), "the record's size is wrong"))?;
                    if at(offset) >= from {
                        visit(
                            at(offset),
                            Record::decode(record)
                                .map_err(|cause| self.damage(at(offset), cause))?,
                        );
                    }
                    offset += RECORD_HEADER_BYTES + record.len();
                }
            }
            let rest = &bytes[offset..];
            let is_clean_end = rest.starts_with(END_MARK)
                || rest.iter().take(BATCH_HEADER_BYTES).all(|byte| *byte == 0);
            let has_more = memchr::memmem::find_iter(rest, BATCH_MARK)
                .any(|start| batch(&rest[start..]).is_some());
            let is_last_write = at(offset) > intact_through
                && self.files.iter().rev().take(2).any(|last| *last == file);
            if has_more || !is_clean_end && !is_last_write {
                return Err(self.damage(at(offset), "the journal is damaged here"));
            }
            bar.inc(1);
        }
        Ok(())
    }

    pub fn read(&self, at: Location) -> Result<Record, Failure> {
        let bytes = self.bytes_at(at).map_err(|cause| self.damage(at, cause))?;
        Record::decode(&bytes).map_err(|cause| self.damage(at, cause))
    }

    fn bytes_at(&self, at: Location) -> std::io::Result<Vec<u8>> {
        use std::io::{Read, Seek, SeekFrom};
        const MAX_OPEN_FILES: usize = 64;
        let mut loaded = self.loaded.borrow_mut();
        if !loaded.contains_key(&at.file) {
            if loaded.len() == MAX_OPEN_FILES {
                loaded.pop_first();
            }
            loaded.insert(at.file, std::fs::File::open(self.path(at.file))?);
        }
        let (mut file, mut header, mut bytes) =
            (&loaded[&at.file], [0; RECORD_HEADER_BYTES], Vec::new());
        file.seek(SeekFrom::Start(at.offset.into()))?;
        file.read_exact(&mut header)?;
        let [size @ .., _] = header;
        let length = u64::from(u32::from_be_bytes(size)).saturating_sub(RECORD_HEADER_BYTES as u64);
        bytes.reserve(length.min(1 << 20) as usize);
        file.take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// The records of the batch that the bytes start with, if it is whole. ActiveMQ can be told to
/// write 0 as the checksum.
fn batch(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.strip_prefix(BATCH_MARK)?.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (records, checksum) = (
        rest.get(..u32::from_be_bytes(*length) as usize)?,
        u64::from_be_bytes(*checksum),
    );
    (checksum == 0 || checksum == u64::from(adler2::adler32_slice(records))).then_some(records)
}

fn record(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(RECORD_HEADER_BYTES..u32::from_be_bytes(*bytes.first_chunk()?) as usize)
}
