//! Rate and latency beside the peers.

use super::floors::{self, FLUSH, ROUND_TRIP};
use super::publishing::Publishing;
use super::{BASELINE, Case, JETSTREAM, RESTANTE, Target, Workload};
use crate::Result;
use crate::lab::{Broker, Lab, Product, meter};
use crate::load::{Load, Mode, Pace, Traffic, Until};
use crate::sample::{Metric, Sample};

/// A backlog that is to be drained grows for this many runs' time, or to this many messages.
pub const BACKLOG_RUNS: f64 = 3.0;
pub const BACKLOG_MESSAGES: u32 = 250_000;

pub fn workloads() -> Vec<Workload> {
    vec![
        single(),
        publishers(),
        pipelined(),
        topics(),
        small(),
        non_persistent(),
        plain(),
        fixed_rate(),
        fixed_rate_non_persistent(),
        drain(),
        offline(),
    ]
}

fn times_jetstream(metric: Metric, factor: f64) -> Target {
    Target::relative(RESTANTE, metric, factor, &[JETSTREAM])
}

fn times_baseline(metric: Metric, factor: f64) -> Target {
    Target::relative(RESTANTE, metric, factor, &[BASELINE])
}

fn single() -> Workload {
    let floor = &[FLUSH, ROUND_TRIP];
    Workload::new("single", "One confirmed publish at a time")
        .cases(Publishing::SINGLE.on_every_broker())
        .cases([floors::flush(), floors::round_trip()])
        .target(Target::relative(RESTANTE, Metric::P50, 1.25, floor))
        .target(times_baseline(Metric::P50, 1.0))
        .plotted("Persistent, one at a time: to confirmation")
}

fn publishers() -> Workload {
    let publishing = Publishing {
        publishers: 16,
        ..Publishing::SINGLE
    };
    Workload::new("publishers", "16 publishers, one in flight each")
        .cases(publishing.on_every_broker())
        .target(times_jetstream(Metric::Rate, 1.5))
        .target(times_baseline(Metric::Rate, 1.25))
}

fn pipelined() -> Workload {
    Workload::new("pipelined", "One publisher, 256 in flight")
        .cases(Publishing::PIPELINED.on_every_broker())
        .cases([floors::flush()])
        .target(times_jetstream(Metric::Rate, 5.0))
        .target(times_baseline(Metric::Rate, 1.5))
        .target(times_baseline(Metric::Written, 1.0))
}

fn topics() -> Workload {
    let publishing = Publishing {
        topics: 16,
        pace: Pace::InFlight(16),
        ..Publishing::SINGLE
    };
    Workload::new("topics", "16 topics, 16 publishers, 16 in flight each")
        .cases(publishing.on_every_broker())
        .target(times_jetstream(Metric::Rate, 3.5))
        .target(times_baseline(Metric::Rate, 1.5))
}

fn small() -> Workload {
    let publishing = Publishing {
        traffic: Traffic {
            size: 128,
            ..Traffic::USUAL
        },
        ..Publishing::PIPELINED
    };
    Workload::new("small", "128 B messages, 256 in flight")
        .cases(publishing.on_every_broker())
        .target(times_baseline(Metric::Rate, 2.0))
}

fn to_delivery(mode: Mode, pace: Pace) -> [Case; 3] {
    let publishing = Publishing {
        traffic: Traffic::timed_to_delivery(mode),
        pace,
        ..Publishing::SINGLE
    };
    publishing.on_every_broker()
}

fn non_persistent() -> Workload {
    let title = "Non-persistent, one at a time, from publish to delivery";
    Workload::new("non-persistent", title)
        .cases(to_delivery(Mode::NonPersistent, Pace::InFlight(1)))
        .target(times_jetstream(Metric::P50, 0.75))
        .target(times_jetstream(Metric::P99, 0.75))
        .target(times_baseline(Metric::P50, 1.0))
        .plotted("Non-persistent, one at a time: to delivery")
}

fn plain() -> Workload {
    const CORE: &str = "core NATS";
    let title = "Non-persistent, to a subscriber that is not durable and sends no acks";
    let [restante, activemq, nats] = to_delivery(Mode::NonDurable, Pace::InFlight(1));
    Workload::new("plain", title)
        .cases([restante, activemq, nats.labelled(CORE)])
        .target(Target::relative(RESTANTE, Metric::P50, 0.75, &[CORE]))
        .target(Target::relative(RESTANTE, Metric::P99, 0.75, &[CORE]))
}

fn fixed_rate() -> Workload {
    let title = "Persistent at 1,000/s, from when a publish is due to delivery";
    Workload::new("fixed-rate", title)
        .cases(to_delivery(Mode::Persistent, Pace::PerSecond(1000)))
        .plotted("Persistent, 1,000/s: to delivery")
}

fn fixed_rate_non_persistent() -> Workload {
    let title = "Non-persistent at 5,000/s, from when a publish is due to delivery";
    Workload::new("fixed-rate-non-persistent", title)
        .cases(to_delivery(Mode::NonPersistent, Pace::PerSecond(5000)))
        .plotted("Non-persistent, 5,000/s: to delivery")
}

fn drain() -> Workload {
    Workload::new("drain", "Draining a backlog")
        .cases(Product::BROKERS.map(|product| Case::on(product, fill_and_drain)))
        .target(times_jetstream(Metric::Rate, 3.5))
        .target(times_baseline(Metric::Rate, 1.5))
}

pub fn fill_and_drain(lab: &mut Lab, broker: &mut Broker) -> Result<Sample> {
    let (at, mut load) = (&broker.endpoint, Load::new()?);
    let topic = load.topic(at, Traffic::USUAL, 1)?;
    load.register_offline(at, topic, 1)?;
    let until = Until {
        messages: BACKLOG_MESSAGES,
        ..lab.until(BACKLOG_RUNS)
    };
    let filled = load.publish(&[topic], Publishing::PIPELINED.pace, until)?;
    let sample = meter::measure(&broker.process, || load.drain(at, topic))?;
    Ok(sample.with(Metric::Backlog, filled.messages as f64))
}

fn offline() -> Workload {
    const MANY: &str = "Restante, 100,000 durables";
    const SELECTIVE: &str = "Restante, 10,000 selectors";
    const ONE: &str = "Restante, one durable";
    let cases = [
        to_offline(Product::Restante, 100_000, 1).labelled(MANY),
        to_offline(Product::Restante, 10_000, 10_000).labelled(SELECTIVE),
        to_offline(Product::Restante, 1, 1).labelled(ONE),
        to_offline(Product::ActiveMq, 1000, 1).labelled("ActiveMQ, 1,000 durables"),
        to_offline(Product::JetStream, 1000, 1).labelled("JetStream, 1,000 durables"),
    ];
    Workload::new("offline", "Publishing to offline durables")
        .cases(cases)
        .target(Target::relative(MANY, Metric::Rate, 0.9, &[ONE]))
        .target(Target::relative(SELECTIVE, Metric::Rate, 0.5, &[ONE]))
        .target(Target::fixed(MANY, Metric::Memory, f64::from(128 << 20)))
}

/// One of the durables then comes online, to check that all was kept for it.
fn to_offline(product: Product, durables: usize, shards: u64) -> Case {
    // ActiveMQ takes a connection's sends one by one, and would need seconds for a full window.
    let pace = match product {
        Product::ActiveMq => Pace::InFlight(8),
        _ => Publishing::PIPELINED.pace,
    };
    Case::on(product, move |lab, broker| {
        let (at, mut load) = (&broker.endpoint, Load::new()?);
        let topic = load.topic(
            at,
            Traffic {
                shards,
                ..Traffic::USUAL
            },
            1,
        )?;
        load.register_offline(at, topic, durables)?;
        load.publish(&[topic], pace, lab.warm_up())?;
        let publish = || load.publish(&[topic], pace, lab.until(1.0));
        let sample = meter::measure(&broker.process, publish)?;
        load.drain(at, topic)?;
        // It serves later runs too.
        if product == Product::ActiveMq {
            load.disconnect_subscribers(topic)?;
            load.delete_offline(at, topic, durables)?;
        }
        Ok(sample)
    })
}
