//! Writes a new store that holds a state and the intact records of its live messages.

use std::collections::BTreeMap;
use std::path::Path;

use restante::cli::Failure;
use restante::store::checkpoint::CheckpointWriter;
use restante::store::disk::{Disk, MappedDisk};
use restante::store::format::encode;
use restante::store::format::frame::{FRAME_HEAD_LEN, Head};
use restante::store::format::header::{FileKind, HEADER_LEN};
use restante::store::format::index::Entry;
use restante::store::format::names::{Origin, SegmentName};
use restante::store::format::record::Record;
use restante::store::space::Space;
use restante::store::temp_file::{Publication, TempFile};
use restante::store::{Geometry, LaneId, Need, Position, SegmentId, State, Store, tables_of};

use crate::survey::Intact;
use crate::target::{SegmentFile, progress};

/// Ids and sequence numbers stay as they were. The new segments' ids start at `first`.
pub fn rebuild(
    old: &mut dyn Disk,
    mut state: State,
    intact: BTreeMap<LaneId, Vec<Intact>>,
    first: SegmentId,
    path: &Path,
) -> Result<(), Failure> {
    let disk = MappedDisk::create(path)?;
    let geometry = Geometry::for_capacity(disk.capacity());
    state.forget_placement();
    let space = Space::open(Box::new(disk), geometry)?;
    let mut writer = Writer {
        space,
        state,
        next: first,
        open: None,
    };
    let mut placed = writer.copy(old, intact)?;
    for lane in writer
        .state
        .lanes
        .iter()
        .map(|(lane, _)| *lane)
        .collect::<Vec<_>>()
    {
        writer
            .state
            .resettle(lane, &placed.remove(&lane).unwrap_or_default());
    }
    let disk = writer.finish()?;
    // Opening builds the indexes. The definitions go into the log, where a later repair finds them.
    let mut store = Store::open(disk, geometry)?;
    let destinations = tables_of(&store)
        .destinations
        .iter()
        .map(|(id, row)| (*id, row.definition.clone()));
    for (id, definition) in destinations.collect::<Vec<_>>() {
        store.redefine_destination(id, &definition);
    }
    let subscriptions = tables_of(&store)
        .subscriptions
        .iter()
        .map(|(id, row)| (*id, row.definition.clone()));
    for (id, definition) in subscriptions.collect::<Vec<_>>() {
        store.define_subscription(id, &definition, &[]);
    }
    Ok(store.close()?)
}

struct Writer {
    space: Space,
    state: State,
    next: SegmentId,
    /// The segment that is being filled.
    open: Option<(SegmentName, Vec<u8>)>,
}

impl Writer {
    /// Copies the records in log order, and returns their new places.
    fn copy(
        &mut self,
        old: &mut dyn Disk,
        intact: BTreeMap<LaneId, Vec<Intact>>,
    ) -> Result<BTreeMap<LaneId, Vec<(SegmentId, Entry)>>, Failure> {
        let by_lane = intact
            .into_iter()
            .flat_map(|(lane, records)| records.into_iter().map(move |record| (lane, record)));
        let mut records: Vec<_> = by_lane.collect();
        records
            .sort_unstable_by_key(|(lane, record)| (record.entry.stamp, *lane, record.entry.seq));
        let (mut placed, bar) = (
            BTreeMap::<_, Vec<_>>::new(),
            progress("copying", records.len()),
        );
        for neighbours in records.chunk_by(|a, b| a.1.segment == b.1.segment) {
            let source = SegmentFile::open(old, &neighbours[0].1.segment.file())?;
            for (lane, Intact { entry, .. }) in neighbours {
                let body =
                    &source.bytes()[entry.offset as usize..][FRAME_HEAD_LEN..entry.size as usize];
                let (name, mut bytes) = self
                    .open
                    .take()
                    .unwrap_or_else(|| self.start_segment(Origin::Compacted));
                placed.entry(*lane).or_default().push((
                    name.id,
                    Entry {
                        offset: bytes.len() as u32,
                        ..*entry
                    },
                ));
                Head::at(bytes.len()).frame(name.salt, &mut bytes, |out| out.extend(body));
                let is_full = bytes.len() >= self.space.geometry.segment;
                self.open = Some((name, bytes));
                if is_full {
                    self.seal()?;
                }
            }
            bar.inc(neighbours.len() as u64);
        }
        self.seal()?;
        Ok(placed)
    }

    /// Starts the log, with a checkpoint at its beginning.
    fn finish(mut self) -> Result<Box<dyn Disk>, Failure> {
        let (name, header) = self.start_segment(Origin::Log);
        self.write(name, &header)?;
        self.state.placement.list(name, None);
        let position = Position {
            segment: name.id,
            offset: HEADER_LEN as u32,
        };
        let mut checkpoint = CheckpointWriter::start(&mut self.space, &mut self.state, position)?;
        while !checkpoint.write_slice(&mut self.space, &mut self.state)? {}
        Publication::Flushing(checkpoint.file).wait(&mut self.space)?;
        Ok(self.space.disk)
    }

    fn start_segment(&mut self, origin: Origin) -> (SegmentName, Vec<u8>) {
        let name = SegmentName {
            id: self.next,
            origin,
            salt: self.space.disk.fresh_salt(),
        };
        self.next.0 += 1;
        (name, FileKind::Segment.header(name.salt).into())
    }

    fn seal(&mut self) -> Result<(), Failure> {
        if let Some((name, mut bytes)) = self.open.take() {
            Head::at(bytes.len()).frame(name.salt, &mut bytes, |out| encode(&Record::Sealed, out));
            self.write(name, &bytes)?;
            self.state.placement.list(name, Some(bytes.len() as u32));
        }
        Ok(())
    }

    fn write(&mut self, name: SegmentName, bytes: &[u8]) -> Result<(), Failure> {
        let mut file = TempFile::start(&mut self.space, name.file(), Need::Compaction)?;
        file.append(&mut self.space, bytes)?;
        Ok(Publication::Flushing(file).wait(&mut self.space)?)
    }
}
