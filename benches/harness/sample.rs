//! The figures of one run.

use std::collections::BTreeMap;

use crate::load::Work;
use crate::statistics::percentile;

/// The points of a latency curve, in tenths of a "nine": 3 is about p50, 10 is p90, 30 is p99.9.
pub const CURVE_POINTS: std::ops::RangeInclusive<u8> = 3..=30;

/// In the order of a table's columns. Times are in seconds, and sizes in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    Backlog,
    Rate,
    P50,
    P99,
    P999,
    /// Of a micro-benchmark.
    TimeEach,
    /// From starting the process to the first delivery.
    Restart,
    /// How long the upkeep under test went on.
    UpkeepTime,
    /// Of a whole job.
    CpuTime,
    /// The most CPU time that the broker used while a bystander waited.
    LongestStall,
    WakeUps,
    /// As a share of one core.
    BrokerCpu,
    CpuPerMessage,
    DriverCpu,
    /// The peak of the broker's anonymous memory.
    Memory,
    /// Bytes sent to the disk, as a multiple of the payload.
    Written,
}

#[derive(Default)]
pub struct Sample {
    pub figures: BTreeMap<Metric, f64>,
    /// The latency at each of [`CURVE_POINTS`], or nothing.
    pub curve: Vec<f64>,
}

impl Sample {
    pub fn of(mut work: Work) -> Self {
        let mut sample = Self::default();
        if work.messages > 0 {
            let rate = work.messages as f64 / work.elapsed.as_secs_f64();
            sample.set(Metric::Rate, rate);
        }
        if !work.latencies.is_empty() {
            work.latencies.sort_unstable();
            let at = |share| percentile(&work.latencies, share).as_secs_f64();
            sample.set(Metric::P50, at(0.5));
            sample.set(Metric::P99, at(0.99));
            sample.set(Metric::P999, at(0.999));
            let shares = CURVE_POINTS.map(|point| 1.0 - 10f64.powf(-f64::from(point) / 10.0));
            sample.curve = shares.map(at).collect();
        }
        sample
    }

    /// A figure per message or per byte is left out if there were none.
    pub fn set(&mut self, metric: Metric, value: f64) {
        if value.is_finite() {
            self.figures.insert(metric, value);
        }
    }

    pub fn with(mut self, metric: Metric, value: f64) -> Self {
        self.set(metric, value);
        self
    }

    pub fn keeping(mut self, metrics: &[Metric]) -> Self {
        self.figures.retain(|metric, _| metrics.contains(metric));
        self
    }
}
