//! What a figure is meant to reach.

use crate::sample::Metric;

/// A rate has to reach its limit, and any other figure has to stay within it.
pub struct Target {
    pub case: &'static str,
    pub metric: Metric,
    pub limit: Limit,
}

pub enum Limit {
    Fixed(f64),
    Relative {
        factor: f64,
        /// The cases of the same workload whose figures, added up, are the yardstick.
        cases: &'static [&'static str],
        /// The limit is never lower than this.
        or: Option<f64>,
    },
}

impl Target {
    pub fn fixed(case: &'static str, metric: Metric, limit: f64) -> Self {
        let limit = Limit::Fixed(limit);
        Self {
            case,
            metric,
            limit,
        }
    }

    pub fn relative(
        case: &'static str,
        metric: Metric,
        factor: f64,
        cases: &'static [&'static str],
    ) -> Self {
        let or = None;
        Self {
            case,
            metric,
            limit: Limit::Relative { factor, cases, or },
        }
    }

    pub fn or_if_more(mut self, value: f64) -> Self {
        if let Limit::Relative { or, .. } = &mut self.limit {
            *or = Some(value);
        }
        self
    }

    pub fn compares_with(&self, case: &str) -> bool {
        matches!(self.limit, Limit::Relative { cases, .. } if cases.contains(&case))
    }

    /// `figure` gives a case's figure for this target's metric, if it has one.
    pub fn compare(&self, figure: impl Fn(&str) -> Option<f64>) -> Option<Comparison> {
        let measured = figure(self.case)?;
        let (yardstick, limit) = match self.limit {
            Limit::Fixed(limit) => (None, limit),
            Limit::Relative { factor, cases, or } => {
                let sum: f64 = cases.iter().map(|case| figure(case)).sum::<Option<f64>>()?;
                (Some(sum), (factor * sum).max(or.unwrap_or(0.0)))
            }
        };
        let holds = match self.metric {
            Metric::Rate => measured >= limit,
            _ => measured <= limit,
        };
        Some(Comparison {
            measured,
            yardstick,
            holds,
        })
    }
}

pub struct Comparison {
    pub measured: f64,
    pub yardstick: Option<f64>,
    pub holds: bool,
}
