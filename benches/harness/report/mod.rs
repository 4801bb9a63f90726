//! The results as Markdown, which is also what the terminal gets.

mod conditions;
mod figures;
mod plot;

use std::collections::BTreeSet;
use std::fs;

pub use conditions::Conditions;
pub use plot::plot;

use crate::Result;
use crate::runner::{Outcome, Row};
use crate::sample::Metric;
use crate::workloads::{BASELINE, Limit, RESTANTE, Target};
use figures::{amount, heading, rounded, with_spread};

pub const PLOT_FILE: &str = "latency.svg";
const DOCS_PAGE: &str = "docs/performance.md";
const BEGIN_MARKER: &str = "<!-- begin: written by cargo bench -->\n";
const END_MARKER: &str = "<!-- end: written by cargo bench -->\n";

pub fn summary(conditions: &Conditions, outcomes: &[Outcome<'_>]) -> String {
    let mut parts = vec![conditions.to_string(), targets(outcomes)];
    if outcomes.iter().any(|it| it.workload.panel.is_some()) {
        parts.push(format!("![Latency by percentile]({PLOT_FILE})\n"));
    }
    parts.join("\n")
}

pub fn page(conditions: &Conditions, outcomes: &[Outcome<'_>]) -> String {
    let parts = [summary(conditions, outcomes)]
        .into_iter()
        .chain(outcomes.iter().map(details));
    Vec::from_iter(parts).join("\n")
}

pub fn write_docs(page: &str, plot: &str) -> Result<()> {
    let path = crate::in_checkout(DOCS_PAGE);
    let old = fs::read_to_string(&path)?;
    let parts = old.split_once(BEGIN_MARKER).zip(old.split_once(END_MARKER));
    let ((before, _), (_, after)) = parts.ok_or_else(|| format!("{path:?} lacks its markers"))?;
    fs::write(
        &path,
        [before, BEGIN_MARKER, page, END_MARKER, after].concat(),
    )?;
    Ok(fs::write(path.with_file_name(PLOT_FILE), plot)?)
}

/// Every figure of one workload.
pub fn details(outcome: &Outcome<'_>) -> String {
    let samples = outcome
        .rows
        .iter()
        .flat_map(|row| row.samples.iter().flatten());
    let metrics: BTreeSet<Metric> = samples.flat_map(|it| it.figures.keys()).copied().collect();
    let headings = metrics.iter().map(|metric| heading(*metric).to_owned());
    let mut lines = vec![[String::new()].into_iter().chain(headings).collect()];
    let mut failures = String::new();
    for row @ Row { samples, .. } in &outcome.rows {
        if let Err(cause) = samples {
            failures += &format!("\n{} FAILED:\n\n```\n{cause}\n```\n", row.label());
            continue;
        }
        let cell = |metric: &Metric| row.summary(*metric).map(|it| with_spread(*metric, it));
        let cells = metrics.iter().map(cell).map(Option::unwrap_or_default);
        lines.push([row.label().to_owned()].into_iter().chain(cells).collect());
    }
    let (name, title) = (outcome.workload.name, outcome.workload.title);
    format!("### `{name}`\n\n{title}.\n\n{}{failures}", table(&lines))
}

/// Each target, with what was measured and whether it holds.
pub fn targets(outcomes: &[Outcome<'_>]) -> String {
    let headings = ["workload", "figure", "target", "measured", "holds"];
    let mut lines = vec![headings.map(String::from).into()];
    for outcome in outcomes {
        let targets = outcome.workload.targets.iter();
        let has_baseline = outcome.rows.iter().any(|row| row.baseline.is_some());
        let targets = targets.filter(|target| has_baseline || !target.compares_with(BASELINE));
        lines.extend(targets.map(|target| target_line(outcome, target)));
    }
    match lines.len() {
        1 => String::new(),
        _ => table(&lines),
    }
}

fn target_line(outcome: &Outcome<'_>, target: &Target) -> Vec<String> {
    let metric = target.metric;
    let figure = match target.case {
        RESTANTE => heading(metric).to_owned(),
        case => format!("{} ({case})", heading(metric)),
    };
    let (measured, holds) = match target.compare(|case| outcome.median(case, metric)) {
        None => (String::new(), "not measured"),
        Some(comparison) => {
            let mut measured = amount(metric, comparison.measured);
            if let Some(yardstick) = comparison.yardstick {
                let ratio = rounded(comparison.measured / yardstick);
                measured += &format!(" = {ratio} × {}", amount(metric, yardstick));
            }
            (measured, if comparison.holds { "yes" } else { "**no**" })
        }
    };
    let name = format!("`{}`", outcome.workload.name);
    vec![name, figure, demand(target), measured, holds.into()]
}

fn demand(Target { metric, limit, .. }: &Target) -> String {
    let sign = if *metric == Metric::Rate {
        '≥'
    } else {
        '≤'
    };
    match limit {
        Limit::Fixed(limit) => format!("{sign} {}", amount(*metric, *limit)),
        Limit::Relative { factor, cases, or } => {
            let yardstick = match cases.join(" + ") {
                words if words.contains(' ') => format!("({words})"),
                word => word,
            };
            let or = or.map(|or| format!(", or {}", amount(*metric, or)));
            format!("{sign} {factor} × {yardstick}{}", or.unwrap_or_default())
        }
    }
}

/// The first line holds the headings.
fn table(lines: &[Vec<String>]) -> String {
    if lines.len() == 1 {
        return "Nothing was measured.\n".into();
    }
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<usize> = (0..lines[0].len()).filter_map(width).collect();
    let rule = widths.iter().map(|width| "-".repeat(*width)).collect();
    let mut text = String::new();
    for line in [&lines[0], &rule].into_iter().chain(&lines[1..]) {
        for (cell, width) in line.iter().zip(&widths) {
            text += &format!("| {cell:width$} ");
        }
        text += "|\n";
    }
    text
}
