//! The input as a raw file; and in pieces, as the bodies of records with
//! good checksums in a segment that a store recovers from. That may be refused, but never panics.
#![no_main]

use restante::message::Message;
use restante::store::disk::{Disk, MemoryDisk};
use restante::store::format::frame::{Head, Scan};
use restante::store::format::header::FileKind;
use restante::store::format::index::Listing;
use restante::store::format::names::{Origin, SegmentName};
use restante::store::{Geometry, SegmentId, Seq, Store, tables_of};
use restante::time::Moment;
use std::time::Duration;

const NAME: SegmentName = SegmentName {
    id: SegmentId(1),
    origin: Origin::Log,
    salt: 0,
};

fn read_message(message: &Message<'_>) {
    let _ = (
        message.body.content(1 << 20),
        message.properties.iter().count(),
        message.id.to_string(),
    );
}

fn recover(segment: &[u8]) -> Option<()> {
    let mut disk = MemoryDisk::new(16 << 20);
    let mut file = disk.create(&NAME.file()).ok()?;
    file.resize(segment.len())
        .and_then(|()| file.write(0, segment))
        .ok()?;
    drop(file);
    let mut store = Store::open(Box::new(disk), Geometry { segment: 4096 }).ok()?;
    for cursor in Vec::from_iter(tables_of(&store).cursors.iter().map(|(id, _)| *id)) {
        if let Some(located) = store.next_waiting(cursor, Seq(0)) {
            read_message(&store.read(&located)?.message);
        }
    }
    store
        .upkeep(Moment::ORIGIN.after(Duration::from_secs(1)))
        .ok()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = (Scan::new(input, 0).count(), Listing::read(input, 0));
    if let Ok(message) = Message::decode(input) {
        read_message(&message);
    }
    let mut segment = FileKind::Segment.header(0).to_vec();
    for piece in restante_fuzz::pieces(input) {
        Head::at(segment.len()).frame(0, &mut segment, |body| body.extend(piece));
    }
    recover(&segment);
});
