//! `repair`.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::scenario::{START, durable_spec};
use crate::specimen::{ORDERS, Specimen, drain, flip};

/// What each durable is owed, without the orders that are `lost`.
fn owed_without(lost: &[usize]) -> [Vec<usize>; 2] {
    [1, 2].map(|step| {
        (0..ORDERS)
            .step_by(step)
            .filter(|number| !lost.contains(number))
            .collect()
    })
}

/// Repairs, and returns the orders listed as lost.
fn repair(specimen: &Specimen) -> Vec<usize> {
    let outcome = specimen.run(&["repair", "--json"]);
    assert_eq!(
        (outcome.code, &outcome.json()["repaired"]),
        (0, &true.into()),
        "{}",
        outcome.errors
    );
    assert_eq!(specimen.run(&["verify"]).output, "Sound.\n");
    let ends = |loss: &serde_json::Value| {
        ["first", "last"].map(|end| loss[end].as_u64().unwrap() as usize)
    };
    let mut lost: Vec<_> = outcome.json()["lost"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|loss| loss["destination"] == "topic://orders")
        .map(ends)
        .flat_map(|[first, last]| first..=last)
        .collect();
    lost.sort_unstable();
    lost
}

fn refusal(specimen: &Specimen) -> String {
    specimen
        .open(START)
        .err()
        .expect("the broker started")
        .to_string()
}

#[test]
fn it_loses_exactly_the_records_hit_and_keeps_the_originals() {
    let specimen = Specimen::with_orders();
    let hit = [4, 60, 61, ORDERS - 2];
    let segment = hit.map(|number| specimen.spoil(number))[1].clone();
    let original = fs::read(&segment).unwrap();

    let dry = specimen.run(&["repair", "--dry-run"]);
    assert!(
        dry.code == 0
            && dry
                .output
                .contains("messages 60 to 61 of \"topic://orders\""),
        "{}",
        dry.output
    );
    assert!(fs::read(&segment).unwrap() == original);

    assert_eq!(repair(&specimen), hit);
    let kept = specimen
        .path()
        .join("before-repair-1")
        .join(segment.file_name().unwrap());
    assert!(fs::read(kept).unwrap() == original);
    assert_eq!(specimen.delivered(), owed_without(&hit));
}

#[test]
fn a_sound_store_is_left_alone() {
    let specimen = Specimen::with_orders();
    let before = specimen.files("seg");
    assert_eq!(specimen.run(&["repair"]).code, 0);
    assert_eq!(specimen.files("seg"), before);
}

#[test]
fn a_repair_that_cannot_write_its_copy_leaves_nothing_behind() {
    let specimen = Specimen::with_orders();
    specimen.spoil(60);
    let entries = || fs::read_dir(specimen.path()).unwrap().count();
    let before = entries();
    let limited = Command::new("sh")
        .args(["-c", "trap '' XFSZ; ulimit -f 8; exec \"$@\"", "sh"])
        .args([env!("CARGO_BIN_EXE_restante-tools"), "repair"])
        .arg(specimen.path())
        .output()
        .unwrap();
    assert_eq!((limited.status.code(), entries()), (Some(1), before));
    assert_eq!(repair(&specimen), [60]);
}

#[test]
fn damaged_indexes_and_checkpoints_cost_nothing() {
    let specimen = Specimen::with_orders();
    flip(&specimen.files("idx")[1], 70);
    flip(&specimen.files("checkpoint")[1], 70);
    assert_eq!(repair(&specimen), [0; 0]);
    assert_eq!(specimen.delivered(), owed_without(&[]));
}

#[test]
fn a_missing_segment_costs_its_own_messages() {
    for number in [60, ORDERS - 15] {
        let specimen = Specimen::with_orders();
        let segment = specimen.find(number).0;
        let inside: Vec<_> = (0..ORDERS)
            .filter(|number| specimen.find(*number).0 == segment)
            .collect();
        fs::remove_file(segment).unwrap();
        assert!(refusal(&specimen).contains("restante-tools repair"));
        assert_eq!(repair(&specimen), inside);
        let [away, picky] = specimen.delivered();
        let [owed_away, owed_picky] = owed_without(&inside);
        assert_eq!(away, owed_away);
        assert!(owed_picky.iter().all(|number| picky.contains(number)));
    }
}

#[test]
fn from_segments_alone_it_redelivers_rather_than_drops_and_can_do_so_again() {
    let specimen = Specimen::with_orders();
    for _ in 0..2 {
        ["idx", "checkpoint"]
            .into_iter()
            .flat_map(|kind| specimen.files(kind))
            .for_each(|path| fs::remove_file(path).unwrap());
        assert!(refusal(&specimen).contains("checkpoint"));
        assert_eq!(repair(&specimen), [0; 0]);
    }
    let [away, picky] = specimen.delivered();
    let [owed_away, owed_picky] = owed_without(&[]);
    assert_eq!(away, owed_away);
    assert!(picky.is_sorted() && owed_picky.iter().all(|number| picky.contains(number)));
}

#[test]
fn from_segments_alone_a_durable_is_not_owed_what_came_before_it() {
    let specimen = Specimen::with_orders();
    let mut scenario = specimen
        .open(START.after(Duration::from_secs(500)))
        .unwrap();
    drain(&mut scenario, "late", durable_spec("orders", 1));
    scenario.broker.close().unwrap();
    for checkpoint in specimen.files("checkpoint") {
        fs::remove_file(checkpoint).unwrap();
    }
    repair(&specimen);
    let mut scenario = specimen
        .open(START.after(Duration::from_secs(600)))
        .unwrap();
    assert!(scenario.durable("late").is_some());
    assert!(drain(&mut scenario, "late", durable_spec("orders", 10)).is_empty());
}

#[test]
fn messages_whose_destination_is_lost_go_to_a_queue_of_their_own() {
    let specimen = Specimen::with_orders();
    let first = specimen.find(0).0;
    let left = (0..ORDERS)
        .filter(|number| specimen.find(*number).0 != first)
        .count();
    specimen
        .files("checkpoint")
        .into_iter()
        .chain([first])
        .for_each(|path| fs::remove_file(path).unwrap());
    repair(&specimen);
    let overview = specimen.run(&["inspect", "--json"]).json();
    let orphans = &overview["subscriptions"][0];
    assert_eq!(
        (orphans["destination"].as_str(), &orphans["pending"]),
        (Some("queue://Restante.Salvaged.1"), &left.into())
    );
}

/// Undoes a finished repair's renames in reverse, which gives the states that it can be interrupted
/// in.
#[test]
fn wherever_it_is_interrupted_the_broker_refuses_and_a_second_run_finishes() {
    for undone in (0..).step_by(5) {
        let specimen = Specimen::with_orders();
        specimen.spoil(60);
        repair(&specimen);
        let (root, store_files) = (specimen.path(), |specimen: &Specimen| {
            ["seg", "idx", "checkpoint"]
                .map(|kind| specimen.files(kind))
                .concat()
        });
        let (originals, unfinished) =
            (root.join("before-repair-1"), root.join("unfinished-repair"));
        fs::rename(originals.join("repair"), &unfinished).unwrap();
        let new = store_files(&specimen)
            .into_iter()
            .map(|path| (unfinished.join("new").join(path.file_name().unwrap()), path));
        let mut steps: Vec<_> = new.map(|(to, from)| (from, to)).collect();
        steps.push((originals.clone(), unfinished.join("old")));
        let old = fs::read_dir(&originals)
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        steps.extend(
            old.take(5)
                .map(|name| (unfinished.join("old").join(&name), root.join(name))),
        );
        let Some(steps) = steps.get(..undone) else {
            return;
        };
        steps
            .iter()
            .for_each(|(from, to)| fs::rename(from, to).unwrap());

        assert!(refusal(&specimen).contains("a repair was interrupted"));
        assert_eq!(repair(&specimen), [60]);
        assert_eq!(specimen.delivered(), owed_without(&[60]));
    }
}
