//! The commonest run: publishers and online subscribers, warmed up and then measured.

use super::Case;
use crate::Result;
use crate::lab::{Broker, Lab, Product, Settings, meter};
use crate::load::{Load, Pace, Traffic};
use crate::sample::Sample;

/// At a fixed rate a run is this many times longer, so that its p99.9 rests on several messages.
pub const FIXED_RATE_RUNS: f64 = 3.0;

/// The counts of publishers and subscribers are for each topic.
#[derive(Clone, Copy)]
pub struct Publishing {
    pub traffic: Traffic,
    pub pace: Pace,
    pub topics: usize,
    pub publishers: usize,
    pub subscribers: usize,
}

impl Publishing {
    pub const SINGLE: Self = Self {
        traffic: Traffic::USUAL,
        pace: Pace::InFlight(1),
        topics: 1,
        publishers: 1,
        subscribers: 1,
    };
    pub const PIPELINED: Self = Self {
        pace: Pace::InFlight(256),
        ..Self::SINGLE
    };

    pub fn on_every_broker(self) -> [Case; 3] {
        Product::BROKERS.map(|product| self.on(product))
    }

    pub fn on(self, product: Product) -> Case {
        self.configured(product, Settings::default())
    }

    pub fn configured(self, product: Product, settings: Settings<'static>) -> Case {
        Case::configured(product, settings, move |lab, broker| {
            self.run(lab, broker, &mut Load::new()?)
        })
    }

    pub fn run(self, lab: &Lab, broker: &Broker, load: &mut Load) -> Result<Sample> {
        self.run_across(lab, broker, broker, load)
    }

    /// The subscribers are on `far`.
    pub fn run_across(
        self,
        lab: &Lab,
        broker: &Broker,
        far: &Broker,
        load: &mut Load,
    ) -> Result<Sample> {
        let mut topics = Vec::new();
        for _ in 0..self.topics {
            let topic = load.topic(&broker.endpoint, self.traffic, self.publishers)?;
            for _ in 0..self.subscribers {
                load.subscribe(&far.endpoint, topic)?;
            }
            topics.push(topic);
        }
        load.publish(&topics, self.pace, lab.warm_up())?;
        let until = match self.pace {
            Pace::InFlight(_) => lab.until(1.0),
            Pace::PerSecond(_) => lab.until(FIXED_RATE_RUNS),
        };
        meter::measure(&broker.process, || load.publish(&topics, self.pace, until))
    }
}
