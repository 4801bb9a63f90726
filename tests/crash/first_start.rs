//! Power cuts during the first start on a store that something else has written.

use std::fs;
use std::path::Path;
use std::time::Duration;

use restante::config::Config;
use restante::store::Geometry;
use restante::store::catalog::Namespace;
use restante::store::disk::Disk;
use restante::store::format::names::BACKUP_MARK;

use crate::disk::SimulatedDisk;
use crate::scenario::{START, Scenario, durable_spec, texts};
use crate::support::random::Random;

const GEOMETRY: Geometry = Geometry { segment: 8 << 10 };

fn add_file(disk: &mut SimulatedDisk, name: &str, bytes: &[u8]) {
    let mut file = disk.create(name).unwrap();
    file.resize(bytes.len()).unwrap();
    file.write(0, bytes).unwrap();
    file.flush().wait().unwrap();
    disk.flush_directory().wait().unwrap();
}

fn disk_of_format_1(seed: u64) -> SimulatedDisk {
    let mut disk = SimulatedDisk::new(512, Random::new(seed));
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/store-1");
    for entry in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        add_file(
            &mut disk,
            entry.file_name().to_str().unwrap(),
            &fs::read(entry.path()).unwrap(),
        );
    }
    disk
}

fn start(disk: &SimulatedDisk) -> Scenario {
    let (config, now) = (
        Config::parse("").unwrap(),
        START.after(Duration::from_secs(3600)),
    );
    Scenario::open(&config, Box::new(disk.clone()), GEOMETRY, now).unwrap()
}

/// What a power cut would leave at each disk operation, from the start to the end of upkeep.
fn cuts_of_first_start(disk: &SimulatedDisk) -> Vec<SimulatedDisk> {
    disk.volume().cut_odds = Some(1);
    let mut scenario = start(disk);
    scenario.wait(Duration::from_secs(30)).unwrap();
    scenario.broker.close().unwrap();
    let cuts = std::mem::take(&mut disk.volume().cuts);
    assert!(cuts.len() > 10, "{}", cuts.len());
    cuts
}

#[test]
fn a_power_cut_at_any_point_of_the_upgrade_leaves_the_store_whole() {
    for seed in 0..8 {
        for cut in cuts_of_first_start(&disk_of_format_1(seed)) {
            let mut scenario = start(&cut);
            let reader = scenario.connect("reader");
            let mut client = scenario.client(reader);
            assert_eq!(client.recover().unwrap().len(), 1, "seed {seed}");
            let consumer = client.consume(durable_spec("t.a", 10)).unwrap();
            scenario.settle().unwrap();
            assert_eq!(
                texts(&scenario.take(consumer)),
                ["rich 😀", "unacked"],
                "seed {seed}"
            );
            assert_eq!(scenario.broker.store().damage(), [], "seed {seed}");
        }
    }
}

#[test]
fn a_restored_copy_holds_its_links_whenever_the_power_fails() {
    for seed in 0..8 {
        let mut disk = disk_of_format_1(seed);
        add_file(&mut disk, BACKUP_MARK, b"");
        for cut in cuts_of_first_start(&disk.copy()) {
            let scenario = start(&cut);
            let held = scenario
                .broker
                .store()
                .attribute(Namespace::Broker, "links_held");
            assert!(held.is_some(), "seed {seed}");
        }
        // A later backup would overwrite a directory that still had the mark.
        let _serving = start(&disk);
        assert!(
            !disk.after_power_cut().names().contains(&BACKUP_MARK.into()),
            "seed {seed}"
        );
    }
}
