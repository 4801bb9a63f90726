//! Bits flip, sectors are wiped and files vanish in a store that a seeded workload has left.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use restante::config::Config;
use restante::message::{Message, Timestamp};
use restante::store::disk::Disk;
use restante::store::format::frame::Scan;
use restante::store::format::header::HEADER_LEN;
use restante::store::format::names::FileName;
use restante::store::format::record::Record;
use restante::store::replay::Replay;
use restante::store::{Damage, Geometry, LaneId};

use crate::disk::SimulatedDisk;
use crate::simulation::audit::{Audit, Findings, Resolution};
use crate::simulation::world::id_of;
use crate::simulation::{Coverage, Explain, Outcome, Simulation};
use crate::support::assert_contains;
use crate::support::random::Random;

const SECTOR: usize = 512;
const REPAIR: &str = "restante-tools repair simulated";

/// A record, and where it is.
#[derive(Debug)]
struct Spot {
    file: String,
    bytes: Range<usize>,
    kind: String,
    message: Option<u64>,
}

fn spots(disk: &SimulatedDisk) -> Vec<Spot> {
    let mut spots = Vec::new();
    for file in disk.names() {
        let Some(FileName::Segment(name)) = FileName::parse(&file) else {
            continue;
        };
        for frame in Scan::new(&disk.read(&file), name.salt).frames() {
            let (record, rest) = Record::decode(frame.body).unwrap();
            let is_message = record
                .entry(&frame)
                .is_some_and(|(lane, _)| lane != LaneId::CATALOG);
            spots.push(Spot {
                file: file.clone(),
                bytes: frame.head.offset..frame.end(),
                kind: format!("{record:?}").split(' ').next().unwrap().into(),
                message: is_message.then(|| id_of(&Message::decode(rest).unwrap())),
            });
        }
    }
    spots
}

/// After a clean stop, wiping the sector in which the last record ends does not go unnoticed.
pub fn last_record_is_guarded(mut disk: SimulatedDisk) -> Outcome {
    let replay = Replay::run(&mut disk).explain("replay")?;
    let is_replayed = |file: &str| replay.segments.iter().any(|it| it.name.file() == file);
    let mut spots = spots(&disk).into_iter();
    let Some(last) =
        spots.rfind(|spot| spot.kind != "Mark" && spot.kind != "Sealed" && is_replayed(&spot.file))
    else {
        return Ok(());
    };
    let start = (last.bytes.end - 1) / SECTOR * SECTOR;
    // From the record's start, because its end may be zeros already.
    wipe(&disk, &last.file, last.bytes.start..start + SECTOR);
    let damage = Replay::run(&mut disk).map(|replay| replay.damage);
    match damage.is_ok_and(|damage| !damage.iter().any(Damage::needs_attention)) {
        true => Err(format!(
            "a damaged {} record passes for a torn tail",
            last.kind
        )),
        false => Ok(()),
    }
}

fn wipe(disk: &SimulatedDisk, file: &str, range: Range<usize>) {
    disk.damage(file, |bytes| {
        let end = range.end.min(bytes.len());
        bytes[range.start..end].fill(0);
    });
}

fn flip(disk: &SimulatedDisk, file: &str, within: &Range<usize>, random: &mut Random) {
    let at = within.start + random.index(within.len());
    disk.damage(file, |bytes| bytes[at] ^= 1 << random.below(8));
}

/// A store that was stopped cleanly, and what it holds.
struct Specimen {
    seed: u64,
    disk: SimulatedDisk,
    geometry: Geometry,
    config: Config,
    latest_wall: Timestamp,
    spots: Vec<Spot>,
    sound: Findings,
}

impl Specimen {
    fn all() -> impl Iterator<Item = Self> {
        (0..crate::setting("RESTANTE_SPECIMENS").unwrap_or(8)).map(|seed| {
            let mut coverage = Coverage::default();
            let mut simulation = Simulation::new(seed, &mut coverage);
            simulation
                .run_calmly(30 + 20 * (seed as usize % 8))
                .unwrap();
            let Simulation {
                disk,
                geometry,
                config,
                latest_wall,
                ..
            } = simulation;
            let (spots, sound) = (spots(&disk), Findings::default());
            let specimen = Self {
                seed,
                disk,
                geometry,
                config,
                latest_wall,
                spots,
                sound,
            };
            let sound = specimen.audit(&specimen.disk.copy()).unwrap();
            Self { sound, ..specimen }
        })
    }

    /// All that can expire has expired by then.
    fn audit(&self, disk: &SimulatedDisk) -> Outcome<Findings> {
        Audit::start(
            disk,
            self.geometry,
            &self.config,
            self.latest_wall.after(Duration::from_secs(10)),
        )?
        .run(|_| Resolution::RollBack)
    }

    fn files(&self, ending: &str) -> Vec<String> {
        let names = self.disk.names().into_iter();
        names.filter(|name| name.ends_with(ending)).collect()
    }

    /// The refusal names the repair command, and has changed nothing.
    fn refusal(&self, disk: &SimulatedDisk) -> Option<String> {
        let copy = disk.copy();
        let refusal = Audit::start(&copy, self.geometry, &self.config, self.latest_wall).err()?;
        assert_contains(&refusal, REPAIR);
        assert_eq!(copy.names(), disk.names());
        assert!(
            disk.names()
                .iter()
                .all(|name| copy.read(name) == disk.read(name))
        );
        Some(refusal)
    }

    /// No message goes missing but those hit, none comes back unless a record that settles was
    /// hit, and neither happens unless the health check names the file.
    fn check_cost(&self, found: &Findings, file: &str, hit: &[&Spot]) -> Outcome {
        let has_hit = |kinds: &[&str]| hit.iter().any(|spot| kinds.contains(&spot.kind.as_str()));
        let is_named = found.problems.iter().any(|problem| problem.contains(file));
        for copy in self
            .sound
            .copies
            .keys()
            .filter(|it| !found.copies.contains_key(it))
        {
            if !hit.iter().any(|spot| spot.message == Some(copy.id)) || !is_named {
                return Err(format!("{copy:?} is lost, with {:?}", found.problems));
            }
        }
        for copy in found
            .copies
            .keys()
            .filter(|it| !self.sound.copies.contains_key(it))
        {
            if !has_hit(&["CursorUpdate", "Removed", "SubscriptionDeleted"]) || !is_named {
                return Err(format!("{copy:?} is back, with {:?}", found.problems));
            }
        }
        Ok(())
    }

    fn assert_unharmed(&self, disk: &SimulatedDisk, what: &str) {
        let found = self.audit(disk).unwrap();
        let seed = self.seed;
        assert_eq!(found.copies, self.sound.copies, "seed {seed}: {what}");
        assert_eq!(found.prepared, self.sound.prepared, "seed {seed}: {what}");
        assert_eq!(
            (found.miscount, found.problems),
            (None, Vec::new()),
            "seed {seed}: {what}"
        );
    }
}

#[test]
fn a_flipped_bit_costs_only_the_record_hit() {
    let (mut reported, mut losses) = (BTreeSet::new(), 0);
    for specimen in Specimen::all() {
        let mut random = Random::new(specimen.seed);
        for spot in &specimen.spots {
            let disk = specimen.disk.copy();
            flip(&disk, &spot.file, &spot.bytes, &mut random);
            let found = specimen.audit(&disk).and_then(|found| {
                specimen.check_cost(&found, &spot.file, &[spot])?;
                Ok(found)
            });
            let Spot {
                kind, file, bytes, ..
            } = spot;
            let found = found.unwrap_or_else(|fault| {
                panic!(
                    "seed {}, {kind} at {bytes:?} of {file}: {fault}",
                    specimen.seed
                )
            });
            reported.extend((!found.problems.is_empty()).then(|| kind.clone()));
            losses += usize::from(found.copies.len() < specimen.sound.copies.len());
        }
    }
    assert!(losses > 50, "{losses}");
    // `ProducersForgotten` takes more producers than fit these stores.
    let kinds = "Attribute Compacted CursorUpdate Destination DestinationDeleted Mark Message Produced Removed Sealed Subscription SubscriptionDeleted SubscriptionStatus UnstoredCounts";
    assert_eq!(Vec::from_iter(reported).join(" "), kinds);
}

#[test]
fn a_wiped_sector_costs_only_the_records_hit() {
    let mut losses = 0;
    for specimen in Specimen::all() {
        for file in specimen.files(".seg") {
            for start in (0..specimen.disk.read(&file).len()).step_by(SECTOR) {
                let (disk, sector) = (specimen.disk.copy(), start..start + SECTOR);
                let is_hit = |spot: &&Spot| {
                    spot.file == file && spot.bytes.start < sector.end && start < spot.bytes.end
                };
                let hit: Vec<_> = specimen.spots.iter().filter(is_hit).collect();
                wipe(&disk, &file, sector);
                let cost = specimen
                    .audit(&disk)
                    .and_then(|found| specimen.check_cost(&found, &file, &hit).map(|()| found));
                let found = cost.unwrap_or_else(|fault| {
                    panic!(
                        "seed {}, {file} at {start}: {fault}, in {hit:?}",
                        specimen.seed
                    )
                });
                losses += usize::from(found.copies.len() < specimen.sound.copies.len());
            }
        }
    }
    assert!(losses > 20, "{losses}");
}

#[test]
fn a_flipped_bit_in_a_segment_header_costs_nothing() {
    for specimen in Specimen::all() {
        let mut random = Random::new(specimen.seed);
        for file in specimen.files(".seg") {
            let disk = specimen.disk.copy();
            flip(&disk, &file, &(0..HEADER_LEN), &mut random);
            specimen.assert_unharmed(&disk, &file);
        }
    }
}

/// Deleted, zeroed, flipped and cut short.
fn ruin(disk: &mut SimulatedDisk, file: &str, way: usize, random: &mut Random) {
    let whole = 0..disk.read(file).len();
    match way {
        0 => disk.remove(file).unwrap(),
        1 => wipe(disk, file, whole),
        2 if !whole.is_empty() => flip(disk, file, &whole, random),
        _ => disk.damage(file, |bytes| bytes.truncate(whole.end / 2)),
    }
}

#[test]
fn any_one_file_that_is_no_segment_can_be_done_without() {
    let mut kinds = BTreeSet::new();
    for specimen in Specimen::all() {
        let mut random = Random::new(specimen.seed);
        for file in specimen
            .files("")
            .iter()
            .filter(|name| !name.ends_with(".seg"))
        {
            kinds.insert(file.rsplit('.').next().unwrap().to_owned());
            for way in 0..4 {
                let mut disk = specimen.disk.copy();
                ruin(&mut disk, file, way, &mut random);
                specimen.assert_unharmed(&disk, &format!("{file}, ruined in way {way}"));
            }
        }
    }
    assert!(
        ["checkpoint", "idx", "reserve"]
            .iter()
            .all(|kind| kinds.contains(*kind))
    );
}

#[test]
fn without_any_checkpoint_the_log_stands_in_or_the_start_is_refused() {
    let mut refusals = 0;
    for specimen in Specimen::all() {
        for way in 0..4 {
            let (mut disk, mut random) = (specimen.disk.copy(), Random::new(specimen.seed));
            for file in specimen.files(".checkpoint") {
                ruin(&mut disk, &file, way, &mut random);
            }
            match specimen.refusal(&disk) {
                Some(refusal) => refusals += usize::from(refusal.contains(".checkpoint")),
                None => specimen.assert_unharmed(&disk, "no checkpoint"),
            }
        }
    }
    assert!(refusals > 0);
}

#[test]
fn a_missing_segment_is_refused() {
    for specimen in Specimen::all() {
        let replay = Replay::run(&mut specimen.disk.copy()).unwrap();
        for (id, segment) in replay.state.placement.segments.iter() {
            let mut disk = specimen.disk.copy();
            disk.remove(&segment.name.file()).unwrap();
            let refusal = specimen.refusal(&disk);
            assert_contains(&refusal.expect("it started"), &format!("{:010}-", id.0));
        }
    }
}
