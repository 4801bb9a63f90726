//! A real broker with real sessions, on a simulated disk and a virtual clock, through one crash
//! after another.
//!
//! A seed fixes everything. Besides the crashes that end the broker's runs, the disk sets aside
//! what a power cut would leave at its operations, and each of those is recovered and audited too.

pub mod audit;
mod clients;
mod consumers;
mod model;
mod run;
mod transactions;
mod workload;
pub mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use restante::config::Config;
use restante::message::Timestamp;
use restante::store::Geometry;
use restante::store::format::names::RESERVE;
use restante::time::Now;

use self::audit::{Audit, Findings, Resolution};
use self::model::{Certainty, Explanation, Model};
use self::run::{Halt, Run};
use self::world::Features;
use crate::disk::{Fault, SimulatedDisk, Site};
use crate::support::random::Random;

const RUNS: usize = 6;

/// An error is a broken promise.
pub type Outcome<T = ()> = Result<T, String>;

pub trait Explain<T> {
    fn explain(self, what: &str) -> Outcome<T>;
}

impl<T, E: Display> Explain<T> for Result<T, E> {
    fn explain(self, what: &str) -> Outcome<T> {
        self.map_err(|error| format!("{what} failed: {error}"))
    }
}

/// How often each thing of interest happened.
#[derive(Debug, Default)]
pub struct Coverage {
    pub counts: BTreeMap<&'static str, u64>,
    pub flush_sites: BTreeSet<Site>,
}

impl Coverage {
    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn of(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or(0)
    }
}

/// How much room the store has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DiskRoom {
    Plenty,
    /// A few segments, which its own messages fill.
    Little,
    /// Now and then another process takes all that is free.
    Contested,
}

pub struct Simulation<'a> {
    pub disk: SimulatedDisk,
    pub geometry: Geometry,
    pub config: Config,
    pub now: Now,
    /// The latest that the wall clock has ever shown.
    pub latest_wall: Timestamp,
    features: Features,
    /// Before one in this many disk operations, a power cut is audited.
    pub cut_odds: Option<u64>,
    pub dropped_flush: Option<Site>,
    pub has_large_transactions: bool,
    coverage: &'a mut Coverage,
    random: Random,
    room: DiskRoom,
    /// The last turn found the reserve whole, so it has to let the broker start on a full disk.
    was_healthy: bool,
    model: Model,
    memory: workload::Memory,
}

/// What the next run will start from.
struct Recovered {
    findings: Findings,
    explanation: Explanation,
    floor: Certainty,
}

impl<'a> Simulation<'a> {
    pub fn new(seed: u64, coverage: &'a mut Coverage) -> Self {
        let mut random = Random::new(seed);
        let room = [
            DiskRoom::Plenty,
            DiskRoom::Contested,
            DiskRoom::Plenty,
            DiskRoom::Little,
        ][seed as usize % 4];
        // The reserve, which is sized by the segment, has to hold a definition and a checkpoint.
        let segment = match room {
            DiskRoom::Plenty => *random.pick(&[2 << 10, 4 << 10, 8 << 10]),
            _ => 16 << 10,
        };
        let disk = SimulatedDisk::new(*random.pick(&[64, 512]), random.split());
        if room == DiskRoom::Little {
            disk.volume().capacity = segment * (4 + random.index(2));
        }
        let has_large_transactions = seed % 32 == 10;
        let cut_odds = if has_large_transactions {
            200
        } else {
            if seed.is_multiple_of(7) { 1 } else { 16 }
        };
        let features = Features::random(&mut random);
        Self {
            disk,
            features,
            latest_wall: crate::scenario::START.wall,
            geometry: Geometry { segment },
            config: features.config(random.pick::<&str>(&["always", "always", "100ms"])),
            now: crate::scenario::START,
            cut_odds: Some(cut_odds),
            dropped_flush: None,
            coverage,
            random,
            room,
            has_large_transactions,
            was_healthy: false,
            model: Model::default(),
            memory: workload::Memory::default(),
        }
    }

    /// Crashes again and again, and in the end drains the broker and checks that room comes back.
    pub fn run(&mut self) -> Outcome {
        let mut recovered = None;
        for _ in 0..RUNS {
            let fault = *self
                .random
                .pick(&[Fault::Death, Fault::Death, Fault::Error]);
            let horizon = *self.random.pick(&[25, 400, 400, 1000]);
            self.disk.volume().coming = Some((self.random.below(horizon), fault));
            let turns = 20 + self.random.index(60);
            self.live(recovered.take(), |run| run.work(turns))?;
            recovered = Some(self.crash()?);
        }
        self.live(recovered, |run| run.wind_down())
    }

    /// One run without faults, which ends in a clean stop.
    pub fn run_calmly(&mut self, turns: usize) -> Outcome {
        (self.cut_odds, self.room, self.has_large_transactions) = (None, DiskRoom::Plenty, false);
        self.disk.volume().capacity = usize::MAX;
        self.live(None, |run| run.work(turns))
    }

    /// Recovers the broker and lets it work, until it stops or a fault strikes.
    fn live(
        &mut self,
        recovered: Option<Recovered>,
        work: impl FnOnce(&mut Run<'_, 'a>) -> Result<(), Halt>,
    ) -> Outcome {
        let mut volume = self.disk.volume();
        (volume.cut_odds, volume.dropped_flush) = (self.cut_odds, self.dropped_flush);
        volume.flushes_late = !self.random.one_in(4);
        volume.slow_flushes.clear();
        drop(volume);
        let outcome = Run::start(self, recovered).and_then(|mut run| {
            work(&mut run)?;
            run.stop()
        });
        if let Err(Halt::Broken(promise)) = outcome {
            return Err(promise);
        }
        self.audit_cuts()?;
        let mut volume = self.disk.volume();
        self.coverage.flush_sites.append(&mut volume.flush_sites);
        for name in volume.published.drain(..) {
            if name.ends_with("-compacted.seg") {
                self.coverage.count("compactions");
            } else if name.ends_with(".checkpoint") {
                self.coverage.count("checkpoints");
            }
        }
        Ok(())
    }

    /// The process is gone. Half of the time the power goes too.
    fn crash(&mut self) -> Outcome<Recovered> {
        let mut volume = self.disk.volume();
        volume.coming = None;
        let ending = volume.struck.take();
        drop(volume);
        self.coverage.count(match ending {
            Some(Fault::Death) => "deaths",
            Some(Fault::Error) => "failed calls",
            None => "clean stops",
        });
        let mut floor = Certainty::Written;
        if self.random.one_in(2) {
            (self.disk, floor) = (self.disk.after_power_cut(), Certainty::Durable);
            self.model.forget_written();
        }
        let (findings, explanation) = self.audit(&self.disk.copy(), floor, Resolution::RollBack)?;
        let downtime = Duration::from_millis(1 + self.random.below(300));
        self.set_now(self.now.after(downtime));
        Ok(Recovered {
            findings,
            explanation,
            floor,
        })
    }

    /// Has to be called before the model is told of any new promise.
    fn audit_cuts(&mut self) -> Outcome {
        let cuts = std::mem::take(&mut self.disk.volume().cuts);
        let has_room = self.disk.volume().capacity == usize::MAX;
        for disk in cuts {
            if self.room == DiskRoom::Plenty && self.was_healthy && self.has_lost_reserve(&disk) {
                return Err("the power cut has taken room from the reserve".into());
            }
            if self.room == DiskRoom::Contested
                && self.was_healthy
                && has_room
                && self.random.one_in(2)
            {
                disk.fill();
            }
            let resolution = *self
                .random
                .pick(&[Resolution::Commit, Resolution::RollBack]);
            self.audit(&disk, Certainty::Durable, resolution)?;
        }
        Ok(())
    }

    fn audit(
        &mut self,
        disk: &SimulatedDisk,
        floor: Certainty,
        resolution: Resolution,
    ) -> Outcome<(Findings, Explanation)> {
        self.count_crash(disk);
        let findings =
            Audit::start(disk, self.geometry, &self.config, self.latest_wall)?.run(|xid| {
                let may_commit = self
                    .model
                    .prepared
                    .get(&xid)
                    .is_some_and(|xa| !xa.is_doomed);
                if may_commit {
                    resolution
                } else {
                    Resolution::RollBack
                }
            })?;
        if let Some(damage) = findings.damage.first() {
            return Err(format!("a crash is reported as damage: {damage}"));
        }
        if !findings.prepared.is_empty() {
            self.coverage.count("crashes with a prepared transaction");
        }
        let explanation = self.model.explain(&findings, floor)?;
        findings
            .miscount
            .clone()
            .map_or(Ok((findings, explanation)), Err)
    }

    fn set_now(&mut self, now: Now) {
        self.now = now;
        self.latest_wall = self.latest_wall.max(now.wall);
    }

    fn has_lost_reserve(&self, disk: &SimulatedDisk) -> bool {
        let is_listed = disk.volume().names.contains_key(RESERVE);
        is_listed && disk.read(RESERVE).len() < self.geometry.segment
    }

    fn count_crash(&mut self, disk: &SimulatedDisk) {
        self.coverage.count("crashes");
        let volume = disk.volume();
        let is_writing = |kind| volume.names.keys().any(|name| name.ends_with(kind));
        for (what, is_so) in [
            ("crashes during a checkpoint", is_writing(".checkpoint.tmp")),
            (
                "crashes during compaction",
                is_writing("-compacted.seg.tmp"),
            ),
            (
                "crashes on a full disk",
                volume.capacity - volume.used() < self.geometry.step(),
            ),
        ] {
            if is_so {
                self.coverage.count(what);
            }
        }
    }
}
