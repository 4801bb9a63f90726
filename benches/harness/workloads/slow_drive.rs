//! What a drive with a slow flush costs those who do not wait for it, and those who do.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::publishing::Publishing;
use super::{ACTIVEMQ, BASELINE, Case, RESTANTE, Target, Workload, floors, upkeep};
use crate::Result;
use crate::lab::{Broker, Lab, Product};
use crate::load::{Load, Mode, Pace, Traffic, Until};
use crate::sample::{Metric, Sample};

const QUIET: &str = "quiet";
const COMPACTING: &str = "during compaction";
const CATCHING_UP: &str = "during a cold catch-up";

pub fn workloads() -> Vec<Workload> {
    [latency(), publishers()].map(on_slow_drive).into()
}

fn on_slow_drive(mut workload: Workload) -> Workload {
    let moved =
        std::mem::take(&mut workload.cases)
            .into_iter()
            .map(|Case { label, needs, run }| {
                let case = Case::new(label, move |lab| lab.on_slow_drive(&run));
                Case { needs, ..case }.needing(Product::SlowDrive)
            });
    workload.cases(moved).slow()
}

fn live() -> Publishing {
    Publishing {
        traffic: Traffic::timed_to_delivery(Mode::NonPersistent),
        pace: upkeep::LIVE_PACE,
        ..Publishing::SINGLE
    }
}

fn latency() -> Workload {
    let title = "2 ms drive: non-persistent at 5,000/s to delivery, beside a persistent publisher";
    let mut workload = Workload::new("slow-latency", title).cases([
        Case::on(Product::Restante, beside_publisher),
        Case::on(Product::ActiveMq, beside_publisher),
        live().on(Product::Restante).labelled(QUIET),
        Case::on(Product::Restante, |lab, broker| {
            upkeep::compaction(lab, broker, Mode::NonPersistent)
        })
        .labelled(COMPACTING),
        Case::on(Product::Restante, |lab, broker| {
            upkeep::cold_catch_up(lab, broker, Mode::NonPersistent)
        })
        .labelled(CATCHING_UP),
        floors::flush(),
    ]);
    for case in [RESTANTE, COMPACTING, CATCHING_UP] {
        workload = workload
            .target(Target::relative(case, Metric::P50, 1.5, &[QUIET]))
            .target(Target::fixed(case, Metric::P99, 0.001));
    }
    workload.target(Target::relative(RESTANTE, Metric::P50, 1.0, &[ACTIVEMQ]))
}

fn beside_publisher(lab: &mut Lab, broker: &mut Broker) -> Result<Sample> {
    let (at, is_over) = (&broker.endpoint, AtomicBool::new(false));
    let publish = || -> Result<()> {
        let mut load = Load::new()?;
        let topic = load.topic(at, Traffic::USUAL, 1)?;
        load.subscribe(at, topic)?;
        while !is_over.load(Ordering::Relaxed) {
            load.publish(
                &[topic],
                Pace::InFlight(1),
                Until::time(Duration::from_millis(250)),
            )?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let publisher = scope.spawn(publish);
        let sample = Load::new().and_then(|mut load| live().run(lab, broker, &mut load));
        is_over.store(true, Ordering::Relaxed);
        publisher
            .join()
            .expect("the load generator does not panic")
            .and(sample)
    })
}

fn publishers() -> Workload {
    let publishing = Publishing {
        publishers: 16,
        ..Publishing::SINGLE
    };
    Workload::new(
        "slow-publishers",
        "2 ms drive: 16 publishers, one in flight each",
    )
    .cases([
        publishing.on(Product::Restante),
        publishing.on(Product::ActiveMq),
        floors::flush(),
    ])
    .target(Target::relative(RESTANTE, Metric::Rate, 1.0, &[BASELINE]))
}
