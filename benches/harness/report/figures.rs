//! How each kind of figure is headed and written.

use crate::sample::Metric;
use crate::statistics::Summary;

pub fn heading(metric: Metric) -> &'static str {
    match metric {
        Metric::Backlog => "backlog",
        Metric::Rate => "rate",
        Metric::P50 => "p50",
        Metric::P99 => "p99",
        Metric::P999 => "p99.9",
        Metric::TimeEach => "each",
        Metric::Restart => "restart to first delivery",
        Metric::UpkeepTime => "lasted",
        Metric::CpuTime => "CPU time",
        Metric::LongestStall => "longest stall",
        Metric::WakeUps => "wake-ups",
        Metric::BrokerCpu => "CPU",
        Metric::CpuPerMessage => "CPU each",
        Metric::DriverCpu => "load's CPU",
        Metric::Memory => "memory",
        Metric::Written => "written",
    }
}

pub fn amount(metric: Metric, value: f64) -> String {
    use Metric::*;
    match metric {
        Backlog => rounded(value),
        Rate | WakeUps => format!("{}/s", rounded(value)),
        P50 | P99 | P999 | TimeEach | Restart | UpkeepTime | CpuTime | LongestStall
        | CpuPerMessage => time(value),
        BrokerCpu | DriverCpu => format!("{:.0} %", value * 100.0),
        Memory => format!("{} MiB", rounded(value / f64::from(1 << 20))),
        Written => format!("{} ×", rounded(value)),
    }
}

/// What a run costs goes without its spread, to keep the tables narrow.
pub fn with_spread(metric: Metric, Summary { median, spread }: Summary) -> String {
    use Metric::*;
    let amount = amount(metric, median);
    match (metric, spread) {
        (Rate | P50 | P99 | P999 | TimeEach | Restart, Some(spread)) => {
            format!("{amount} ±{:.0}%", spread * 100.0)
        }
        _ => amount,
    }
}

pub fn time(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let fitting = units.into_iter().find(|(unit, _)| seconds >= unit * 0.9995);
    let (unit, symbol) = fitting.unwrap_or((1e-9, "ns"));
    format!("{} {symbol}", rounded(seconds / unit))
}

/// To three significant digits, with commas between thousands.
pub fn rounded(value: f64) -> String {
    let value: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    let mut digits = value.to_string();
    if value >= 1000.0 {
        for place in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
            digits.insert(place, ',');
        }
    }
    digits
}
