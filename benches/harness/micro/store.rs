//! Appending to the log, and moving a cursor along it.

use std::time::Instant;

use restante::message::{Address, Timestamp};
use restante::store::catalog::{Destination, Subscription};
use restante::store::disk::{Disk, MappedDisk, MemoryDisk};
use restante::store::{Cause, Change, CursorId, Extent, Geometry, Seq, Store};
use restante::time::Moment;

use super::{message, per_call};
use crate::Result;
use crate::sample::Sample;
use crate::workloads::{Case, Workload};

const MESSAGES: u64 = 400 * PER_TURN;
/// Messages that share a flush, as in a turn of the broker's loop.
const PER_TURN: u64 = 256;
const CAPACITY: u64 = 8 << 30;
const NOW: Timestamp = Timestamp(1_700_000_000_000);

pub fn append() -> Workload {
    let title = "Appending one message, with a flush and upkeep after every 256";
    Workload::new("append", title).cases([
        Case::new("to memory", |_| Queue::in_memory()?.fill()),
        Case::new("to the disk", |lab| {
            let directory = lab.directory()?;
            Queue::on(MappedDisk::create(directory.path())?)?.fill()
        }),
    ])
}

pub fn cursor() -> Workload {
    let title = "Finding, dispatching and settling one message, in memory";
    Workload::new("cursor", title).cases([
        Case::new("acks in order", |_| consume(1)),
        Case::new("every other ack held to the end", |_| consume(2)),
    ])
}

/// Acks every `stride`th message at once, and the others at the end.
fn consume(stride: u64) -> Result<Sample> {
    let mut queue = Queue::in_memory()?;
    queue.fill()?;
    let (start, mut from, mut held) = (Instant::now(), Seq(0), Vec::new());
    let settled = Change::Settled(Cause::Consumed);
    for count in 0..MESSAGES {
        let extent = queue.next_waiting(from).ok_or("a message is missing")?;
        from = extent.seqs().end;
        queue.apply(Change::Dispatched, extent);
        match count % stride {
            0 => queue.apply(settled, extent),
            _ => held.push(extent),
        }
    }
    held.into_iter().for_each(|it| queue.apply(settled, it));
    queue.store.flush()?;
    let sample = per_call(start, MESSAGES);
    match queue.store.pending(queue.cursor.subscription).messages {
        0 => Ok(sample),
        left => Err(format!("{left} messages are still pending").into()),
    }
}

/// A store with one lane and one cursor.
struct Queue {
    store: Store,
    cursor: CursorId,
}

impl Queue {
    fn in_memory() -> Result<Self> {
        Self::on(MemoryDisk::new(CAPACITY))
    }

    fn on(disk: impl Disk + 'static) -> Result<Self> {
        let mut store = Store::open(Box::new(disk), Geometry::for_capacity(CAPACITY))?;
        let definition = Destination::Named {
            address: Address::queue("orders").owned(),
            properties: Vec::new(),
        };
        let destination = store.create_destination(&definition, &[]);
        let cursor = CursorId {
            lane: destination.main_lane(),
            subscription: store.create_subscription(&Subscription::Queue, &[destination]),
        };
        Ok(Self { store, cursor })
    }

    fn fill(&mut self) -> Result<Sample> {
        let (start, message) = (Instant::now(), message());
        for _ in 0..MESSAGES / PER_TURN {
            for _ in 0..PER_TURN {
                self.store.append(self.cursor.lane, &message, None, NOW);
            }
            self.store.flush()?;
            self.store.upkeep(Moment::ORIGIN)?;
        }
        Ok(per_call(start, MESSAGES))
    }

    fn next_waiting(&mut self, from: Seq) -> Option<Extent> {
        Some(self.store.next_waiting(self.cursor, from)?.extent())
    }

    fn apply(&mut self, change: Change, extent: Extent) {
        self.store.move_cursor(self.cursor, change, extent);
    }
}
