//! Runs a workload's cases in turn, round after round, so that the machine's moods touch all alike.

use crate::lab::{Lab, Product, meter};
use crate::options::Options;
use crate::sample::{Metric, Sample};
use crate::statistics::Summary;
use crate::workloads::{BASELINE, Case, RESTANTE, Workload};
use std::path::Path;

/// The percentage of stolen processor time up to which a run is not tried again.
pub const CALM: f64 = 2.0;

pub struct Outcome<'a> {
    pub workload: &'a Workload,
    /// For each case whose products are there.
    pub rows: Vec<Row<'a>>,
}

pub struct Row<'a> {
    pub case: &'a Case,
    /// The build that runs the case in place of the one under test.
    pub baseline: Option<&'a Path>,
    /// One for each round, or else why a run failed.
    pub samples: Result<Vec<Sample>, String>,
}

pub fn run<'a>(
    workload: &'a Workload,
    lab: &mut Lab,
    options: &'a Options,
    present: &[Product],
) -> Outcome<'a> {
    let can_run = |case: &&Case| case.needs.iter().all(|product| present.contains(product));
    let cases = workload.cases.iter().filter(can_run);
    let mut rows = Vec::new();
    for case in cases {
        rows.push(Row::rehearsed(case, None, lab));
        if let Some(baseline) = &options.baseline
            && case.label == RESTANTE
            && workload.targets.iter().any(|it| it.compares_with(BASELINE))
        {
            rows.push(Row::rehearsed(case, Some(baseline), lab));
        }
    }
    for _ in 0..options.rounds {
        for row in &mut rows {
            row.run(lab, options.attempts);
        }
    }
    Outcome { workload, rows }
}

impl Outcome<'_> {
    pub fn median(&self, label: &str, metric: Metric) -> Option<f64> {
        let row = self.rows.iter().find(|row| row.label() == label)?;
        Some(row.summary(metric)?.median)
    }

    pub fn has_failed(&self) -> bool {
        self.rows.iter().any(|row| row.samples.is_err())
    }
}

impl<'a> Row<'a> {
    /// A case that involves a JVM gets runs that do not count.
    fn rehearsed(case: &'a Case, baseline: Option<&'a Path>, lab: &mut Lab) -> Self {
        let samples = Ok(Vec::new());
        let mut row = Self {
            case,
            baseline,
            samples,
        };
        let rehearsals = case.needs.iter().map(|product| product.rehearsals()).max();
        for _ in 0..rehearsals.unwrap_or(0) {
            row.run(lab, 1);
            row.samples = row.samples.map(|_| Vec::new());
        }
        row
    }

    pub fn label(&self) -> &'static str {
        self.baseline.map_or(self.case.label, |_| BASELINE)
    }

    fn run(&mut self, lab: &mut Lab, attempts: u32) {
        lab.baseline = self.baseline.map(Into::into);
        if let Ok(samples) = &mut self.samples {
            match calmest_run(self.case, lab, attempts) {
                Ok(sample) => samples.push(sample),
                Err(cause) => self.samples = Err(cause.to_string()),
            }
        }
    }

    pub fn summary(&self, metric: Metric) -> Option<Summary> {
        self.summarize(|sample| sample.figures.get(&metric))
    }

    /// The median latency at each point of the curve.
    pub fn curve(&self) -> Vec<f64> {
        let points = (0..).map_while(|point| self.summarize(|sample| sample.curve.get(point)));
        points.map(|summary| summary.median).collect()
    }

    fn summarize(&self, figure: impl Fn(&Sample) -> Option<&f64>) -> Option<Summary> {
        Summary::of(self.samples.iter().flatten().filter_map(figure).copied())
    }
}

/// The choice is blind to the figures.
fn calmest_run(case: &Case, lab: &mut Lab, attempts: u32) -> crate::Result<Sample> {
    let mut attempt = || meter::with_stolen_share(|| (case.run)(lab));
    let (mut sample, mut stolen) = attempt()?;
    for _ in 1..attempts {
        if stolen > CALM
            && let calmer = attempt()?
            && calmer.1 < stolen
        {
            (sample, stolen) = calmer;
        }
    }
    Ok(sample)
}
