//! Latency by percentile, as SVG: a panel for each plotted workload, and a line for each case.

use super::figures::time;
use crate::runner::Outcome;
use crate::sample::CURVE_POINTS;

const COLUMNS: usize = 2;
/// A panel, and within it the area that the lines take.
const PANEL: (f64, f64) = (460.0, 300.0);
const AREA: (f64, f64) = (370.0, 200.0);
const AREA_CORNER: (f64, f64) = (66.0, 62.0);
const LEGEND_STEP: f64 = 78.0;
/// By a case's place in its workload. They stay apart for colour-blind readers.
const COLOURS: [&str; 5] = ["#0072b2", "#d55e00", "#009e73", "#555555", "#999999"];
const PERCENTILES: [(u8, &str); 4] = [(3, "p50"), (10, "p90"), (20, "p99"), (30, "p99.9")];

pub fn plot(outcomes: &[Outcome<'_>]) -> String {
    let plotted = outcomes
        .iter()
        .filter_map(|it| panel(it.workload.panel?, it));
    let panels: Vec<String> = plotted.collect();
    let width = PANEL.0 * panels.len().min(COLUMNS) as f64;
    let height = PANEL.1 * panels.len().div_ceil(COLUMNS) as f64;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' \
         width='{width}' height='{height}' font-family='sans-serif' font-size='12'>\n\
         <title>Latency by percentile</title>\n<rect width='100%' height='100%' fill='white'/>\n"
    );
    for (place, panel) in panels.iter().enumerate() {
        let x = PANEL.0 * (place % COLUMNS) as f64 + AREA_CORNER.0;
        let y = PANEL.1 * (place / COLUMNS) as f64 + AREA_CORNER.1;
        svg += &format!("<g transform='translate({x} {y})'>\n{panel}</g>\n");
    }
    svg + "</svg>\n"
}

fn panel(heading: &str, outcome: &Outcome<'_>) -> Option<String> {
    let scale = Scale::holding(outcome.rows.iter().flat_map(|row| row.curve()))?;
    let mut svg = format!("<text y='-38' font-size='14' font-weight='bold'>{heading}</text>\n");
    svg += &scale.grid();
    for (rank, row) in outcome.rows.iter().enumerate() {
        let (label, mut cases) = (row.label(), outcome.workload.cases.iter());
        let colour = COLOURS[cases.position(|case| case.label == label)? % COLOURS.len()];
        let points = CURVE_POINTS.zip(row.curve());
        let points = points.map(|(point, time)| format!("{:.1},{:.1} ", x(point), scale.y(time)));
        let (points, legend) = (points.collect::<String>(), LEGEND_STEP * rank as f64);
        let dashes = if row.case.needs.is_empty() { 4 } else { 0 };
        svg += &format!(
            "<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='2' \
             stroke-dasharray='{dashes}'/>\n\
             <text x='{legend}' y='-16' fill='{colour}'>{label}</text>\n"
        );
    }
    Some(svg)
}

fn x(point: u8) -> f64 {
    let (first, last) = CURVE_POINTS.into_inner();
    AREA.0 * f64::from(point - first) / f64::from(last - first)
}

/// A logarithmic axis of time, between two powers of ten.
struct Scale {
    lowest: i32,
    highest: i32,
}

impl Scale {
    fn holding(times: impl Iterator<Item = f64>) -> Option<Self> {
        let powers: Vec<i32> = times.map(|time| time.log10().floor() as i32).collect();
        Some(Self {
            lowest: *powers.iter().min()?,
            highest: powers.iter().max()? + 1,
        })
    }

    fn y(&self, time: f64) -> f64 {
        AREA.1 * (f64::from(self.highest) - time.log10()) / f64::from(self.highest - self.lowest)
    }

    fn grid(&self) -> String {
        let (mut svg, (width, height)) = (String::new(), AREA);
        for seconds in (self.lowest..=self.highest).map(|power| 10f64.powi(power)) {
            let (y, label) = (self.y(seconds), time(seconds));
            svg += &format!(
                "<path d='M0 {y:.1}h{width}' stroke='#ddd'/>\
                 <text x='-8' y='{y:.1}' dy='4' text-anchor='end'>{label}</text>\n"
            );
        }
        for (x, label) in PERCENTILES.map(|(point, label)| (x(point), label)) {
            svg += &format!(
                "<path d='M{x:.1} 0v{height}' stroke='#ddd'/>\
                 <text x='{x:.1}' y='{height}' dy='18' text-anchor='middle'>{label}</text>\n"
            );
        }
        svg
    }
}
