//! AMQP beside STOMP, and MQTT beside Mosquitto.

use std::time::Instant;

use super::publishing::Publishing;
use super::speed::fill_and_drain;
use super::{Case, RESTANTE, Target, Workload};
use crate::Result;
use crate::lab::{Broker, Lab, Product, meter};
use crate::load::{Amqp, Dialect, Load, Mqtt, Script, Work};
use crate::sample::{Metric, Sample};

const STOMP: &str = "Restante, over STOMP";
const MOSQUITTO: &str = Product::Mosquitto.name();
const DEVICES: usize = 10_000;
const TOPICS_PER_DEVICE: u16 = 10;

type Run = fn(&mut Lab, &mut Broker) -> Result<Sample>;

pub fn workloads() -> Vec<Workload> {
    let fleet_title = "MQTT: 10,000 connected devices publish to 100,000 topics under one `#`";
    vec![
        amqp(
            "amqp-pipelined",
            "AMQP: one publisher, 256 in flight",
            pipelined,
        ),
        amqp("amqp-drain", "AMQP: draining a backlog", fill_and_drain),
        mqtt(
            "mqtt-pipelined",
            "MQTT at QoS 1: one publisher, 256 in flight",
            pipelined,
        )
        .target(Target::relative(RESTANTE, Metric::Rate, 4.0, &[MOSQUITTO])),
        mqtt(
            "mqtt-drain",
            "MQTT at QoS 1: draining a backlog",
            fill_and_drain,
        )
        .target(Target::relative(RESTANTE, Metric::Rate, 1.0, &[MOSQUITTO])),
        mqtt("mqtt-fleet", fleet_title, fleet)
            .target(Target::fixed(
                RESTANTE,
                Metric::Memory,
                f64::from(256 << 20),
            ))
            .slow(),
    ]
}

fn amqp(name: &'static str, title: &'static str, run: Run) -> Workload {
    Workload::new(name, title)
        .cases([
            speaking(&Amqp, Product::Restante, run),
            Case::on(Product::Restante, run).labelled(STOMP),
        ])
        .target(Target::relative(RESTANTE, Metric::Rate, 0.8, &[STOMP]))
}

fn mqtt(name: &'static str, title: &'static str, run: Run) -> Workload {
    let brokers = [Product::Restante, Product::Mosquitto];
    Workload::new(name, title).cases(brokers.map(|product| speaking(&Mqtt, product, run)))
}

fn speaking(dialect: &'static dyn Dialect, product: Product, run: Run) -> Case {
    Case::on(product, move |lab, broker| {
        broker.endpoint.dialect = dialect;
        run(lab, broker)
    })
}

fn pipelined(lab: &mut Lab, broker: &mut Broker) -> Result<Sample> {
    Publishing::PIPELINED.run(lab, broker, &mut Load::new()?)
}

/// The subscriber acknowledges after each device's turn.
fn fleet(_: &mut Lab, broker: &mut Broker) -> Result<Sample> {
    let mut collector = Script::connect(&broker.endpoint, "collector")?;
    collector.ask(Mqtt::subscribe_to("#"))?;
    let connect = |number| Script::connect(&broker.endpoint, &format!("device{number}"));
    let mut devices: Vec<_> = (0..DEVICES).map(connect).collect::<Result<_>>()?;
    let sample = meter::measure(&broker.process, || {
        let start = Instant::now();
        for (number, device) in devices.iter_mut().enumerate() {
            let reading = |id| Mqtt::publish(&format!("fleet/{number}/sensor{id}"), id, b"21.5");
            device.tell(Vec::from_iter((1..=TOPICS_PER_DEVICE).flat_map(reading)))?;
            device.await_confirmations(TOPICS_PER_DEVICE.into())?;
            collector.await_deliveries(TOPICS_PER_DEVICE.into())?;
            let acks = std::mem::take(&mut collector.deliveries);
            collector.acknowledge(acks.iter())?;
        }
        Ok(Work {
            messages: DEVICES as u64 * u64::from(TOPICS_PER_DEVICE),
            ..Work::lasting(start.elapsed())
        })
    })?;
    Ok(sample.keeping(&[Metric::Rate, Metric::CpuPerMessage, Metric::Memory]))
}
