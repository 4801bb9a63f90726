//! Seeded crashes, and the evidence that they would notice a missing flush.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::setting;
use crate::simulation::{Coverage, Outcome, Simulation};

const CRASHES: u64 = 10_000;
const PROGRESS_EVERY: u64 = 50_000;
/// Whatever a test waits for has to come up within this many seeds.
const MOST_SEEDS: u64 = 400;

const MUST_HAPPEN: [&str; 17] = [
    "checkpoints",
    "clean stops",
    "clock steps",
    "commits in slices",
    "compactions",
    "crashes during a checkpoint",
    "crashes during compaction",
    "crashes during recovery",
    "crashes on a full disk",
    "crashes with a prepared transaction",
    "dead letters",
    "deaths",
    "failed calls",
    "refusals at a limit",
    "refusals on a full disk",
    "resends",
    "staged transactions",
];

#[test]
fn promises_hold_through_seeded_crashes() {
    let mut coverage = Coverage::default();
    if let Some(seed) = setting("RESTANTE_SEED") {
        return Simulation::new(seed, &mut coverage).run().unwrap();
    }
    let (wanted, mut broken) = (setting("RESTANTE_CRASHES").unwrap_or(CRASHES), 0);
    let missing = |coverage: &Coverage| MUST_HAPPEN.into_iter().find(|it| coverage.of(it) == 0);
    while coverage.of("crashes") < wanted
        || missing(&coverage).is_some() && coverage.of("seeds") < MOST_SEEDS
    {
        let (seed, before) = (coverage.of("seeds"), coverage.of("crashes"));
        coverage.count("seeds");
        if let Err(promise) = Simulation::new(seed, &mut coverage).run() {
            println!("RESTANTE_SEED={seed}: {promise}");
            broken += 1;
        }
        if coverage.of("crashes") / PROGRESS_EVERY > before / PROGRESS_EVERY {
            println!("{} crashes", coverage.of("crashes"));
        }
    }
    println!("{:#?}", coverage.counts);
    assert_eq!(broken, 0, "seeds with a broken promise");
    assert_eq!(missing(&coverage), None, "never reached");
}

#[test]
fn a_nearly_full_disk_keeps_its_counts_exact_and_gives_its_waste_back() {
    for seed in [147, 435] {
        let outcome = Simulation::new(seed, &mut Coverage::default()).run();
        assert_eq!(outcome, Ok(()), "RESTANTE_SEED={seed}");
    }
}

/// Few cuts and no large messages, because a rare flush takes many seeds to come up.
fn run_sparsely(simulation: &mut Simulation<'_>) -> Outcome {
    simulation.cut_odds = simulation.cut_odds.max(Some(60));
    simulation.has_large_transactions = false;
    simulation.run()
}

#[test]
fn dropping_any_one_flush_breaks_a_promise() {
    let mut expected = BTreeSet::new();
    for room in ["src/store", "src/broker"] {
        find_flushes(Path::new(room), &mut expected);
    }
    // The first start of a restored copy is no part of the workload, and has a test of its own.
    expected.retain(|(file, _)| file != "src/store/backup.rs");
    let (mut coverage, mut seeds) = (Coverage::default(), 0..MOST_SEEDS);
    while coverage.flush_sites.len() < expected.len()
        && let Some(seed) = seeds.next()
    {
        let mut simulation = Simulation::new(seed, &mut coverage);
        (simulation.cut_odds, simulation.has_large_transactions) = (None, false);
        simulation
            .run()
            .unwrap_or_else(|promise| panic!("RESTANTE_SEED={seed}: {promise}"));
    }
    let sites = std::mem::take(&mut coverage.flush_sites);
    let reached = sites.iter().map(|site| (site.file().into(), site.line()));
    assert_eq!(BTreeSet::from_iter(reached), expected);

    for site in sites {
        let broken = (0..MOST_SEEDS).find_map(|seed| {
            let mut simulation = Simulation::new(seed, &mut coverage);
            simulation.dropped_flush = Some(site);
            Some((seed, run_sparsely(&mut simulation).err()?))
        });
        let (seed, promise) = broken.unwrap_or_else(|| panic!("nothing misses {site}"));
        println!("without {site}, seed {seed}: {promise}");
    }
}

/// The lines that flush. A `#[track_caller]` function flushes on behalf of those that call it.
fn find_flushes(path: &Path, lines: &mut BTreeSet<(String, u32)>) {
    const CALLS: [&str; 4] = [
        ".flush()",
        ".flush_directory()",
        ".start_flush()",
        " rewrite_and_sync(",
    ];
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.for_each(|entry| find_flushes(&entry.unwrap().path(), lines));
    }
    let (source, mut previous, mut is_forwarding) = (fs::read_to_string(path).unwrap(), "", false);
    for (number, line) in (1..).zip(source.lines()) {
        if line.contains("fn ") {
            is_forwarding = previous.contains("#[track_caller]");
        } else if !is_forwarding && CALLS.iter().any(|call| line.contains(call)) {
            lines.insert((path.to_str().unwrap().into(), number));
        }
        previous = line;
    }
}
