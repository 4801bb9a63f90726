//! Reads every byte of a store, and says what is damaged and what that costs.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::ops::Range;

use restante::cli::Failure;
use restante::cli::terminal::Escaped;
use restante::message::Message;
use restante::store::checkpoint::read_checkpoint;
use restante::store::disk::Disk;
use restante::store::format::index::{Entry, Listing};
use restante::store::format::names::{SegmentName, checkpoint_file};
use restante::store::format::record::Record;
use restante::store::format::segment::Reading;
use restante::store::{Damage, Effect, LaneId, Seq, State, SubscriptionId};
use serde::{Deserialize, Serialize};

use crate::load::Loaded;
use crate::names;
use crate::target::{SegmentFile, progress};

/// Of the subscriptions that one loss hits.
const NAMED_IN_TEXT: usize = 10;

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    /// Why the broker would not start.
    pub refusal: Option<String>,
    pub damage: Vec<Fault>,
    pub lost: Vec<Loss>,
    /// Some acks are gone, and the messages that they were for are delivered again.
    pub redelivers: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Fault {
    file: String,
    offset: u64,
    problem: String,
}

/// Consecutive messages that were still owed.
#[derive(Serialize, Deserialize)]
pub struct Loss {
    destination: String,
    priority: u8,
    first: u64,
    last: u64,
    file: Option<String>,
    subscriptions: Vec<String>,
}

impl Loss {
    /// Returns whether `next` merely went on where this ended.
    fn absorb(&mut self, next: &Self) -> bool {
        let goes_on = next.first.checked_sub(1) == Some(self.last)
            && (&self.destination, self.priority) == (&next.destination, next.priority)
            && (&self.file, &self.subscriptions) == (&next.file, &next.subscriptions);
        if goes_on {
            self.last = next.last;
        }
        goes_on
    }
}

/// A live message's intact record.
#[derive(Clone, Copy)]
pub struct Intact {
    pub segment: SegmentName,
    pub entry: Entry,
}

pub struct Survey {
    pub findings: Findings,
    /// Each lane's, by seq.
    pub intact: BTreeMap<LaneId, Vec<Intact>>,
}

impl Survey {
    pub fn of(disk: &mut dyn Disk, loaded: &Loaded) -> Result<Self, Failure> {
        let Loaded {
            state,
            inventory,
            segments,
            ..
        } = loaded;
        let mut findings = Findings {
            refusal: loaded.refusal.clone(),
            redelivers: loaded.has_lost_history,
            ..Findings::default()
        };
        let mut intact = BTreeMap::<LaneId, Vec<Intact>>::new();
        for (segment, flushed) in
            progress("checking", segments.len()).wrap_iter(segments.iter().copied())
        {
            findings.check_segment(
                &SegmentFile::open(disk, &segment.file())?,
                flushed,
                |lane, entry| {
                    if lane != LaneId::CATALOG
                        && state.lanes.get(&lane).is_some_and(|lane| {
                            entry.seq < lane.end && !lane.gone.contains(entry.seq)
                        })
                    {
                        intact
                            .entry(lane)
                            .or_default()
                            .push(Intact { segment, entry });
                    }
                },
            );
            findings.check_index(disk, segment)?;
        }
        for position in &inventory.checkpoints {
            let name = checkpoint_file(*position);
            if let Some(file) = disk.open(&name)?
                && read_checkpoint(*position, file.bytes())?.is_none()
            {
                findings.add(Damage {
                    file: name,
                    offset: 0,
                    effect: Effect::NothingLost("the checkpoint is damaged"),
                });
            }
        }
        for stray in &loaded.strays {
            findings.add(Damage {
                file: stray.file(),
                offset: 0,
                effect: Effect::Stray,
            });
        }
        for records in intact.values_mut() {
            records.sort_by_key(|record| record.entry.seq);
            records.dedup_by_key(|record| record.entry.seq);
        }
        findings.lost = losses(state, &intact);
        Ok(Self { findings, intact })
    }
}

fn losses(state: &State, intact: &BTreeMap<LaneId, Vec<Intact>>) -> Vec<Loss> {
    let loss = |lane: LaneId, seqs: Range<Seq>, is_gap: bool| {
        let cursors = state.cursors_in(lane, SubscriptionId(0));
        // A gap was taken from its subscriptions when it was found, so they no longer tell.
        let owed = cursors
            .filter(|(_, cursor)| is_gap || cursor.settled.first_absent(seqs.clone()).is_some());
        let segment = state
            .placement
            .run_of(lane, seqs.start)
            .and_then(|(_, run)| state.placement.segments.get(&run.segment));
        Loss {
            destination: names::destination(state, lane.destination()),
            priority: lane.priority(),
            first: seqs.start.0,
            last: seqs.end.0 - 1,
            file: segment.map(|segment| segment.name.file()),
            subscriptions: owed
                .map(|(id, _)| names::subscription(state, id.subscription))
                .collect(),
        }
    };
    let mut losses: Vec<_> = state
        .gaps
        .iter()
        .map(|(lane, seqs)| loss(*lane, seqs.clone(), true))
        .collect();
    for (lane, _) in state.lanes.iter() {
        let found = intact
            .get(lane)
            .into_iter()
            .flatten()
            .map(|record| record.entry.seq);
        losses.extend(
            state
                .missing(*lane, found)
                .into_iter()
                .map(|seqs| loss(*lane, seqs, false)),
        );
    }
    losses.retain(|loss| !loss.subscriptions.is_empty());
    losses.dedup_by(|next, loss| loss.absorb(next));
    losses
}

impl Findings {
    pub fn is_sound(&self) -> bool {
        self.refusal.is_none() && self.damage.is_empty() && self.lost.is_empty()
    }

    /// Shows `visit` the entry of each intact record that has one.
    pub fn check_segment(
        &mut self,
        file: &SegmentFile,
        flushed: usize,
        mut visit: impl FnMut(LaneId, Entry),
    ) {
        if !file.has_good_header {
            self.add(Damage {
                file: file.name.clone(),
                offset: 0,
                effect: Effect::NothingLost("the header is damaged"),
            });
        }
        let mut unreadable = Vec::new();
        let Ok(reading) = Reading::of(file.bytes(), file.salt, flushed, |frame| {
            match Record::decode(frame.body) {
                Some((Record::Message { .. }, message)) if Message::decode(message).is_err() => {
                    unreadable.push(frame.head.offset..frame.end())
                }
                Some((record, _)) => record
                    .entry(&frame)
                    .into_iter()
                    .for_each(|(lane, entry)| visit(lane, entry)),
                None => unreadable.push(frame.head.offset..frame.end()),
            }
            Ok::<(), Infallible>(())
        });
        for gap in reading.damage.iter().chain(&unreadable) {
            self.add(Damage::to_records(file.name.clone(), gap));
        }
    }

    /// A missing index is no damage: not every segment has one, and the broker builds what it
    /// lacks.
    fn check_index(&mut self, disk: &mut dyn Disk, segment: SegmentName) -> Result<(), Failure> {
        if let Some(file) = disk.open(&segment.index_file())? {
            let listing = Listing::read(file.bytes(), segment.salt);
            if !listing
                .is_ok_and(|listing| listing.entries(file.bytes()).all(|entry| entry.is_ok()))
            {
                self.add(Damage {
                    file: segment.index_file(),
                    offset: 0,
                    effect: Effect::NothingLost("the index is damaged"),
                });
            }
        }
        Ok(())
    }

    fn add(&mut self, damage: Damage) {
        self.damage.push(Fault {
            problem: damage.to_string(),
            file: damage.file,
            offset: damage.offset,
        });
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(refusal) = &self.refusal {
            writeln!(formatter, "The broker would not start: {refusal}")?;
        }
        for fault in &self.damage {
            writeln!(formatter, "{}", fault.problem)?;
        }
        for Loss {
            destination,
            first,
            last,
            file,
            subscriptions,
            ..
        } in &self.lost
        {
            let messages = if first == last {
                format!("message {first}")
            } else {
                format!("messages {first} to {last}")
            };
            let place = file
                .as_ref()
                .map(|file| format!(" in {file}"))
                .unwrap_or_default();
            let (named, others) = subscriptions.split_at(subscriptions.len().min(NAMED_IN_TEXT));
            let mut owed = Escaped::line(&named.join(", ")).to_string();
            if !others.is_empty() {
                owed += &format!(" and {} more, which --json names", others.len());
            }
            writeln!(
                formatter,
                "Lost: {messages} of {destination:?}{place}, owed to {owed}"
            )?;
        }
        if self.redelivers {
            writeln!(
                formatter,
                "No checkpoint is usable: counters start again, some acknowledged messages may be delivered again, \
                and a message lost to damage cannot be told from one that was settled"
            )?;
        }
        Ok(())
    }
}
