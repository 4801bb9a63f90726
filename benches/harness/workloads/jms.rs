//! ActiveMQ's own Java client, over OpenWire, against both brokers that speak it.

use super::speed::{BACKLOG_MESSAGES, BACKLOG_RUNS};
use super::{ACTIVEMQ, Case, RESTANTE, Target, Workload};
use crate::Result;
use crate::lab::{Broker, Lab, Product, meter};
use crate::load::Until;
use crate::sample::{Metric, Sample};

const TRANSACTION: u32 = 100;

pub fn workloads() -> Vec<Workload> {
    vec![
        versus("jms-single", "JMS, one producer", 2.0, |lab, broker| {
            publish(lab, broker, 1, 1)
        }),
        versus("jms-producers", "JMS, 16 producers", 8.0, |lab, broker| {
            publish(lab, broker, 16, 1)
        }),
        versus(
            "jms-transactions",
            "JMS, transactions of 100; a latency is a whole transaction's",
            4.0,
            |lab, broker| publish(lab, broker, 1, TRANSACTION),
        ),
        versus("jms-drain", "JMS, draining a backlog", 4.5, drain),
    ]
}

fn versus(
    name: &'static str,
    title: &'static str,
    factor: f64,
    run: fn(&mut Lab, &mut Broker) -> Result<Sample>,
) -> Workload {
    let brokers = [Product::Restante, Product::ActiveMq];
    Workload::new(name, title)
        .cases(brokers.map(|product| Case::on(product, run).needing(Product::JmsClient)))
        .target(Target::relative(
            RESTANTE,
            Metric::Rate,
            factor,
            &[ACTIVEMQ],
        ))
}

fn publish(lab: &mut Lab, broker: &Broker, producers: u32, batch: u32) -> Result<Sample> {
    let (warm_up, until) = (lab.warm_up(), lab.until(1.0));
    lab.with_jms_driver(|driver| {
        driver.open(&broker.endpoint, producers, batch)?;
        driver.subscribe()?;
        driver.publish(warm_up)?;
        let pid = driver.process.child.id();
        let sample = meter::measure_driven(&broker.process, pid, || driver.publish(until))?;
        driver.close()?;
        Ok(sample)
    })
}

fn drain(lab: &mut Lab, broker: &mut Broker) -> Result<Sample> {
    let until = Until {
        messages: BACKLOG_MESSAGES,
        ..lab.until(BACKLOG_RUNS / 2.0)
    };
    lab.with_jms_driver(|driver| {
        driver.open(&broker.endpoint, 1, TRANSACTION)?;
        let filled = driver.publish(until)?;
        let pid = driver.process.child.id();
        let sample = meter::measure_driven(&broker.process, pid, || driver.subscribe())?;
        driver.close()?;
        Ok(sample.with(Metric::Backlog, filled.messages as f64))
    })
}
