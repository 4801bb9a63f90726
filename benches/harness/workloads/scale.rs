//! What it costs Restante to hold many connections or messages, or nothing at all.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::publishing::Publishing;
use super::{Case, RESTANTE, Target, Workload};
use crate::Result;
use crate::lab::{Broker, Lab, Product, meter};
use crate::load::{Load, Mode, Pace, Traffic, Until, Work};
use crate::sample::{Metric, Sample};

const MIB: f64 = (1 << 20) as f64;
/// Longer than the broker keeps an ack unflushed.
const TIME_TO_FALL_IDLE: Duration = Duration::from_secs(2);

pub fn workloads() -> Vec<Workload> {
    vec![idle(), connections(), backlog()]
}

fn idle() -> Workload {
    let title = "Idle after 1,000 messages, with its two clients still connected";
    Workload::new("idle", title)
        .cases([Case::on(Product::Restante, watch_idle)])
        .target(Target::fixed(RESTANTE, Metric::Memory, 10.0 * MIB))
        .target(Target::fixed(RESTANTE, Metric::WakeUps, 1.0))
        .target(Target::fixed(RESTANTE, Metric::BrokerCpu, 0.01))
}

fn watch_idle(lab: &mut Lab, broker: &mut Broker) -> Result<Sample> {
    let (at, mut load) = (&broker.endpoint, Load::new()?);
    let topic = load.topic(at, Traffic::USUAL, 1)?;
    load.subscribe(at, topic)?;
    load.publish(&[topic], Pace::InFlight(16), Until::messages(1000))?;
    sleep(TIME_TO_FALL_IDLE);
    let (pid, time) = (broker.process.child.id(), lab.run_length * 2);
    let mut wake_ups = 0;
    let sample = meter::measure(&broker.process, || {
        let before = meter::wake_ups(pid)?;
        sleep(time);
        wake_ups = meter::wake_ups(pid)? - before;
        Ok(Work::lasting(time))
    })?;
    let sample = sample.keeping(&[Metric::BrokerCpu, Metric::Memory]);
    Ok(sample.with(Metric::WakeUps, wake_ups as f64 / time.as_secs_f64()))
}

fn connections() -> Workload {
    const CROWDED: &str = "10,000 idle connections";
    const ALONE: &str = "no idle connections";
    let title = "One persistent message at a time, to delivery, beside idle connections";
    Workload::new("connections", title)
        .cases([beside(10_000).labelled(CROWDED), beside(0).labelled(ALONE)])
        .target(Target::fixed(CROWDED, Metric::Memory, 128.0 * MIB))
        .target(Target::relative(CROWDED, Metric::P50, 1.1, &[ALONE]))
}

fn beside(idle_connections: usize) -> Case {
    let publishing = Publishing {
        traffic: Traffic::timed_to_delivery(Mode::Persistent),
        ..Publishing::SINGLE
    };
    Case::on(Product::Restante, move |lab, broker| {
        let mut load = Load::new()?;
        for _ in 0..idle_connections {
            load.connect_idle(&broker.endpoint)?;
        }
        publishing.run(lab, broker, &mut load)
    })
}

fn backlog() -> Workload {
    const DEEP: &str = "10 million pending";
    const SHALLOW: &str = "1 million pending";
    let pending = |messages| {
        Case::on(Product::Restante, move |_, broker| {
            fill_kill_and_drain(broker, messages)
        })
    };
    let about_the_same = |metric| Target::relative(DEEP, metric, 1.5, &[SHALLOW]);
    Workload::new("backlog", "128 B messages: fill, `kill -9`, restart, drain")
        .cases([
            pending(10_000_000).labelled(DEEP),
            pending(1_000_000).labelled(SHALLOW),
        ])
        .target(Target::fixed(DEEP, Metric::Memory, 64.0 * MIB))
        .target(Target::fixed(DEEP, Metric::Restart, 1.0))
        .target(about_the_same(Metric::Memory))
        .target(about_the_same(Metric::Restart).or_if_more(0.1))
        .slow()
}

/// The memory is the greater peak, of the process that was killed or of its successor.
fn fill_kill_and_drain(broker: &mut Broker, messages: u32) -> Result<Sample> {
    let traffic = Traffic {
        size: 128,
        ..Traffic::USUAL
    };
    let mut load = Load::new()?;
    let topic = load.topic(&broker.endpoint, traffic, 1)?;
    load.register_offline(&broker.endpoint, topic, 1)?;
    let fill = || load.publish(&[topic], Pace::InFlight(1024), Until::messages(messages));
    let filling = meter::measure(&broker.process, fill)?;
    broker.process.kill()?;
    load.drop_connections();

    let start = Instant::now();
    broker.revive()?;
    load.subscribe(&broker.endpoint, topic)?;
    load.await_first_delivery(topic)?;
    let restart = start.elapsed();
    let drain = || load.settle(&[topic]).map(|()| Work::default());
    let draining = meter::measure(&broker.process, drain)?;

    let memory = filling.figures[&Metric::Memory].max(draining.figures[&Metric::Memory]);
    Ok(Sample::default()
        .with(Metric::Restart, restart.as_secs_f64())
        .with(Metric::Memory, memory))
}
