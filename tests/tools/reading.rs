//! `inspect`, `dump` and `verify`.

use std::path::Path;

use serde_json::{Value, json};

use crate::scenario::START;
use crate::specimen::{ORDERS, Specimen, flip, order, tools};

fn bodies(lines: &[Value]) -> Vec<&str> {
    lines
        .iter()
        .filter_map(|line| line["message"]["body"]["content"].as_str())
        .collect()
}

#[test]
fn inspect_shows_offsets_holes_and_live_bytes() {
    let specimen = Specimen::with_orders();
    let overview = specimen.run(&["inspect", "--json"]).json();
    let rows = overview["subscriptions"].as_array().unwrap();
    let picky = rows
        .iter()
        .find(|row| row["subscription"] == "picky:durable")
        .unwrap();
    assert_eq!(
        [&picky["offset"], &picky["holes"], &picky["pending"]],
        [0, 60, 60]
    );
    let orders = &overview["destinations"][0];
    assert_eq!(
        [&orders["destination"], &orders["live_messages"]],
        [&json!("topic://orders"), &json!(ORDERS)]
    );
    let live: u64 = overview["segments"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["live_bytes"].as_u64().unwrap())
        .sum();
    assert!(
        (0..500).contains(&(live - orders["live_bytes"].as_u64().unwrap())),
        "only definitions are live besides"
    );
    assert!(specimen.run(&["inspect"]).output.contains("picky:durable"));

    let census = tools(&["inspect", "--json"], &specimen.find(60).0).json();
    assert!(
        census["records"]
            .as_array()
            .unwrap()
            .iter()
            .any(|row| row["kind"] == "message")
    );
}

#[test]
fn dump_filters_by_destination_subscription_and_time() {
    let specimen = Specimen::with_orders();
    let all: Vec<_> = (0..ORDERS).map(order).collect();
    assert_eq!(
        bodies(&specimen.run(&["dump", "--destination", "orders"]).lines()),
        all
    );
    let even: Vec<_> = all.iter().step_by(2).collect();
    assert_eq!(
        bodies(
            &specimen
                .run(&["dump", "--subscription", "picky:durable"])
                .lines()
        ),
        even
    );
    let window = [
        "dump",
        "--destination=orders",
        "--since=2027-01-15T08:00:10Z",
        "--until=2027-01-15T08:00:13Z",
    ];
    assert_eq!(bodies(&specimen.run(&window).lines()), all[10..13]);

    let unknown = specimen.run(&["dump", "--destination", "nowhere"]);
    assert!(unknown.code == 1 && unknown.errors.contains("no destination \"nowhere\""));
}

#[test]
fn a_renamed_copy_of_one_segment_can_be_read() {
    let (specimen, elsewhere) = (Specimen::with_orders(), Specimen::empty());
    let (copy, (segment, at)) = (elsewhere.path().join("copy.seg"), specimen.find(60));
    std::fs::copy(segment, &copy).unwrap();
    assert!(bodies(&tools(&["dump"], &copy).lines()).contains(&order(60).as_str()));
    assert_eq!(tools(&["verify"], &copy).code, 0);
    flip(&copy, at);
    assert_eq!(tools(&["verify"], &copy).code, 1);
}

#[test]
fn verify_names_the_file_the_offset_and_the_message_and_changes_nothing() {
    for number in [3, 60, ORDERS - 1] {
        let specimen = Specimen::with_orders();
        assert_eq!(specimen.run(&["verify"]).code, 0);
        let at = specimen.find(number).1 as u64;
        let segment = specimen.spoil(number);
        let before = std::fs::read(&segment).unwrap();

        let outcome = specimen.run(&["verify", "--json"]);
        let (damage, lost) = (&outcome.json()["damage"], &outcome.json()["lost"]);
        assert_eq!((outcome.code, damage.as_array().unwrap().len()), (1, 1));
        assert!(segment.ends_with(damage[0]["file"].as_str().unwrap()));
        assert!((at.saturating_sub(100)..at).contains(&damage[0]["offset"].as_u64().unwrap()));
        assert_eq!([&lost[0]["first"], &lost[0]["last"]], [number, number]);
        assert_eq!(lost[0]["subscriptions"][0], "away:durable");
        let text = specimen.run(&["verify"]);
        let advice = format!("`restante-tools repair {}`", specimen.path().display());
        assert!(text.output.contains("owed to away:durable") && text.errors.contains(&advice));
        assert!(std::fs::read(&segment).unwrap() == before);
    }
}

#[test]
fn verify_finds_damage_that_costs_no_message() {
    let specimen = Specimen::with_orders();
    let is_named = |path: &Path| {
        let kind = specimen.run(&["verify", "--json"]).json();
        let named = kind["damage"][0]["file"].as_str();
        named.is_some_and(|name| path.ends_with(name)) && kind["lost"] == json!([])
    };
    for (kind, at) in [("idx", 70), ("checkpoint", 70), ("seg", 0)] {
        let path = &specimen.files(kind)[1];
        flip(path, at);
        assert!(is_named(path), "{kind}");
        flip(path, at);
    }
    let stray = specimen.path().join("0000000000-00000001.seg");
    std::fs::copy(specimen.find(0).0, &stray).unwrap();
    assert!(is_named(&stray));
}

#[test]
fn every_command_refuses_a_directory_that_a_broker_holds_or_that_is_no_store() {
    let (specimen, empty) = (Specimen::with_orders(), Specimen::empty());
    let _running = specimen.open(START).unwrap();
    for command in ["inspect", "dump", "verify", "repair"] {
        for (directory, cause) in [(&specimen, "in use"), (&empty, "holds no Restante store")] {
            let outcome = directory.run(&[command]);
            assert!(
                outcome.code == 1 && outcome.errors.contains(cause),
                "{command}: {}",
                outcome.errors
            );
        }
    }
}
