//! The benchmark harness's checks and arithmetic. Nothing here is timed.

#[path = "../benches/harness/load/checks.rs"]
mod checks;
#[path = "../benches/harness/statistics.rs"]
mod statistics;

use checks::{Bodies, Label, Order};
use statistics::{Summary, percentile};

fn label(publisher: u32, sequence: u64) -> Label {
    Label {
        publisher,
        sequence,
    }
}

#[test]
fn a_body_passes_only_whole_unchanged_and_on_its_own_topic() {
    let (bodies, mut body) = (Bodies::new(128, 1), Vec::new());
    bodies.write(label(3, 77), &mut body);
    assert_eq!((body.len(), bodies.check(&body)), (128, Ok(label(3, 77))));
    assert!(Bodies::new(128, 2).check(&body).is_err());
    for place in 0..body.len() {
        let mut changed = body.clone();
        changed[place] ^= 1;
        assert!(bodies.check(&changed).is_err(), "changed at {place}");
        assert!(bodies.check(&body[..place]).is_err(), "cut at {place}");
    }
}

#[test]
fn a_gap_a_repeat_and_an_unsent_message_are_out_of_order() {
    let accepts = |sequences: &[u64]| {
        let mut order = Order::new(0, 1);
        let mut labels = sequences.iter().map(|sequence| label(0, *sequence));
        labels.all(|label| order.check(label, 3).is_ok())
    };
    assert!(accepts(&[0, 1, 2]));
    for wrong in [&[1][..], &[0, 2], &[0, 0], &[0, 1, 2, 3]] {
        assert!(!accepts(wrong), "{wrong:?}");
    }
}

#[test]
fn a_shard_gets_its_own_share_of_each_publisher() {
    let mut order = Order::new(2, 10);
    for label in [label(1, 2), label(0, 2), label(1, 12)] {
        assert_eq!(order.check(label, 100), Ok(()));
    }
    assert!(order.check(label(0, 3), 100).is_err());
}

#[test]
fn a_percentile_is_the_value_of_the_nearest_rank() {
    let values: Vec<u32> = (1..=1000).collect();
    let found = [0.0, 0.5, 0.99, 0.999, 1.0].map(|share| percentile(&values, share));
    assert_eq!(found, [1, 500, 990, 999, 1000]);
}

#[test]
fn a_summary_is_the_median_and_half_the_range() {
    let summary = |median, spread| Some(Summary { median, spread });
    assert_eq!(Summary::of([14.0, 9.0, 10.0]), summary(10.0, Some(0.25)));
    assert_eq!(Summary::of([3.0, 1.0]), summary(2.0, Some(0.5)));
    assert_eq!(Summary::of([7.0]), summary(7.0, None));
    assert_eq!(Summary::of([]), None);
}
