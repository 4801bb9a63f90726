//! The file `db.data`: B-trees and lists in pages, which say what each destination still holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use byteorder::{BE, ReadBytesExt};
use prost::Message;
use restante::message::Address;
use restante::message::java::text;

use super::contents::{Destination, Durable};
use super::journal::Location;
use super::records::{self, Subscription};

pub const FILE: &str = "db.data";
/// It holds the last pages that were written, in case a crash has torn them.
const REDO_FILE: &str = "db.redo";
const FILE_HEADER_BYTES: usize = 4096;
const PAGE_BYTES: usize = 4096;
const PAGE_HEADER_BYTES: usize = 21;
const PAGE_CONTINUES: u8 = 1;
const PAGE_ENDS: u8 = 2;
/// ActiveMQ 5.9 introduced the first of these.
const VERSIONS: std::ops::RangeInclusive<u32> = 5..=7;

type Input = Cursor<Vec<u8>>;

pub struct Index {
    pub destinations: BTreeMap<Address, Destination>,
    /// The index reflects the journal up to and including this record.
    pub last_update: Option<Location>,
    pub first_open_transaction: Option<Location>,
}

struct Pages {
    file: File,
    redone: BTreeMap<u64, Vec<u8>>,
    /// No page belongs to two structures, so one that comes again closes a loop.
    seen: BTreeSet<u64>,
    last_read: u64,
}

impl Index {
    /// The error names the offset.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let redone = std::fs::read(folder.join(REDO_FILE))
            .ok()
            .and_then(|bytes| redone_pages(&bytes));
        let mut pages = Pages {
            file: File::open(folder.join(FILE))?,
            redone: redone.unwrap_or_default(),
            seen: BTreeSet::new(),
            last_read: 0,
        };
        pages.index().map_err(|cause| {
            io::Error::other(format!("offset {}: {cause}", offset_of(pages.last_read)))
        })
    }
}

fn offset_of(page: u64) -> u64 {
    page.saturating_mul(PAGE_BYTES as u64)
        .saturating_add(FILE_HEADER_BYTES as u64)
}

/// `None` if the file was itself being written, and the pages were therefore not touched.
fn redone_pages(bytes: &[u8]) -> Option<BTreeMap<u64, Vec<u8>>> {
    let mut header = bytes.get(8..FILE_HEADER_BYTES)?;
    let (checksum, count) = (header.read_u64::<BE>().ok()?, header.read_u32::<BE>().ok()?);
    let (mut adler, mut pages) = (adler2::Adler32::new(), BTreeMap::new());
    for entry in bytes[FILE_HEADER_BYTES..]
        .chunks_exact(8 + PAGE_BYTES)
        .take(count as usize)
    {
        let (id, page) = entry.split_first_chunk()?;
        adler.write_slice(page);
        pages.insert(u64::from_be_bytes(*id), page.to_vec());
    }
    (checksum == u64::from(adler.checksum())).then_some(pages)
}

impl Pages {
    /// The contents of a page and of those that continue it.
    fn chain(&mut self, mut id: u64) -> io::Result<Input> {
        let mut contents = Vec::new();
        loop {
            self.last_read = id;
            let mut page = vec![0; PAGE_BYTES];
            match self.redone.get(&id) {
                Some(redone) => page.clone_from(redone),
                None => self.file.read_exact_at(&mut page, offset_of(id))?,
            }
            let next = (&page[9..]).read_u64::<BE>()?;
            match (page[0], page.get(PAGE_HEADER_BYTES..next as usize)) {
                _ if !self.seen.insert(id) => {
                    return Err(io::Error::other("the page is used twice"));
                }
                (PAGE_CONTINUES, _) => contents.extend(&page[PAGE_HEADER_BYTES..]),
                (PAGE_ENDS, Some(end)) => return Ok(Cursor::new([&contents, end].concat())),
                _ => return Err(io::Error::other("the page is free or damaged")),
            }
            id = next;
        }
    }

    fn tree<K, V>(
        &mut self,
        root: u64,
        key: impl Fn(&mut Input) -> io::Result<K>,
        value: impl Fn(&mut Input) -> io::Result<V>,
    ) -> io::Result<Vec<(K, V)>> {
        let (mut entries, mut to_read) = (Vec::new(), vec![root]);
        while let Some(id) = to_read.pop() {
            let node = &mut self.chain(id)?;
            let count = node.read_u16::<BE>()?;
            let keys = (0..count)
                .map(|_| key(node))
                .collect::<io::Result<Vec<_>>>()?;
            let is_branch = flag(node)?;
            if is_branch {
                to_read.extend(
                    (0..=count)
                        .map(|_| long(node))
                        .collect::<io::Result<Vec<_>>>()?
                        .into_iter()
                        .rev(),
                );
                continue;
            }
            for key in keys {
                entries.push((key, value(node)?));
            }
        }
        Ok(entries)
    }

    fn list<V>(
        &mut self,
        mut next: u64,
        value: impl Fn(&mut Input) -> io::Result<V>,
    ) -> io::Result<BTreeMap<String, V>> {
        let mut entries = BTreeMap::new();
        while next != u64::MAX {
            let node = &mut self.chain(next)?;
            next = long(node)?;
            for _ in 0..node.read_u16::<BE>()? {
                entries.insert(string(node)?, value(node)?);
            }
        }
        Ok(entries)
    }

    fn index(&mut self) -> io::Result<Index> {
        let mut header = [0; FILE_HEADER_BYTES / 2];
        self.file.read_exact_at(&mut header, 0)?;
        if memchr::memmem::find(&header, format!("pageSize={PAGE_BYTES}").as_bytes()).is_none() {
            return Err(io::Error::other(format!(
                "this is no index with pages of {PAGE_BYTES} bytes"
            )));
        }
        let metadata = &mut self.chain(0)?;
        let (_state, root) = (metadata.read_u32::<BE>()?, long(metadata)?);
        let mut optional = || flag(metadata)?.then(|| location(metadata)).transpose();
        let (last_update, first_open_transaction, _producers) =
            (optional()?, optional()?, optional()?);
        let version = metadata.read_u32::<BE>()?;
        if !VERSIONS.contains(&version) {
            return Err(io::Error::other(format!(
                "the index has version {version}, and versions {VERSIONS:?} can be read"
            )));
        }
        let mut destinations = BTreeMap::new();
        for (key, roots) in self.tree(root, string, |input| Roots::read(input, version))? {
            let address = key
                .split_once(':')
                .and_then(|(kind, name)| records::address(kind.parse().ok()?, name));
            destinations.extend(address.zip(Some(self.destination(&roots, version)?)));
        }
        Ok(Index {
            destinations,
            last_update,
            first_open_transaction,
        })
    }

    fn destination(&mut self, roots: &Roots, version: u32) -> io::Result<Destination> {
        let mut destination = Destination::default();
        let keys = |input: &mut Input| {
            let keys = (string(input)?, location(input)?);
            if version >= 6 {
                let _size = input.read_u32::<BE>()?;
            }
            Ok(keys)
        };
        for (root, is_by_priority) in roots.messages.into_iter().zip([false, true, true]) {
            for (number, (id, at)) in self.tree(root, long, keys)? {
                destination.has_priorities |= is_by_priority;
                destination.insert(number, id, at);
            }
        }
        let Some([definitions, _last_acks, pending, locations]) = roots.durables else {
            return Ok(destination);
        };
        let ranges = |input: &mut Input| {
            (0..input.read_u32::<BE>()?)
                .map(|_| range(input))
                .collect::<io::Result<Vec<_>>>()
        };
        let (pending, locations) = (self.list(pending, ranges)?, self.list(locations, location)?);
        for (key, record) in self.tree(definitions, string, subscription)? {
            let ranges = pending
                .get(&key)
                .into_iter()
                .flatten()
                .filter(|range| !range.is_empty());
            let owed = ranges
                .flat_map(|range| destination.messages.range(range.clone()))
                .map(|(number, _)| *number)
                .collect();
            let durable = Durable {
                definition: record.definition.unwrap_or_default(),
                since: locations.get(&key).copied().unwrap_or_default(),
                owed,
            };
            destination.durables.insert(key, durable);
        }
        Ok(destination)
    }
}

/// The first pages of a destination's structures.
struct Roots {
    /// The messages of the default priority, the lower ones and the higher ones.
    messages: [u64; 3],
    durables: Option<[u64; 4]>,
}

impl Roots {
    fn read(input: &mut Input, version: u32) -> io::Result<Self> {
        let [messages, _by_location, _by_id] = longs(input)?;
        let durables = flag(input)?.then(|| longs(input)).transpose()?;
        let [low, high] = longs(input)?;
        if version >= 7 {
            let _statistics = long(input)?;
        }
        Ok(Self {
            messages: [messages, low, high],
            durables,
        })
    }
}

fn flag(input: &mut Input) -> io::Result<bool> {
    Ok(input.read_u8()? != 0)
}

fn long(input: &mut Input) -> io::Result<u64> {
    input.read_u64::<BE>()
}

fn longs<const N: usize>(input: &mut Input) -> io::Result<[u64; N]> {
    let mut values = [0; N];
    input.read_u64_into::<BE>(&mut values).map(|()| values)
}

fn range(input: &mut Input) -> io::Result<std::ops::RangeInclusive<u64>> {
    let (has_several, first) = (flag(input)?, long(input)?);
    Ok(first..=if has_several { long(input)? } else { first })
}

fn location(input: &mut Input) -> io::Result<Location> {
    Ok(Location {
        file: input.read_u32::<BE>()?,
        offset: input.read_u32::<BE>()?,
    })
}

fn string(input: &mut Input) -> io::Result<String> {
    let mut bytes = vec![0; input.read_u16::<BE>()?.into()];
    input.read_exact(&mut bytes)?;
    Ok(text::to_str(&bytes).into_owned())
}

fn subscription(input: &mut Input) -> io::Result<Subscription> {
    let mut rest = &input.get_ref()[input.position() as usize..];
    let subscription =
        Subscription::decode_length_delimited(&mut rest).map_err(io::Error::other)?;
    input.set_position((input.get_ref().len() - rest.len()) as u64);
    Ok(subscription)
}
