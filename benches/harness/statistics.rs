//! Percentiles within a run, and medians across runs.

/// The least value that `share` of all are at or below. `sorted` is not empty.
pub fn percentile<T: Copy>(sorted: &[T], share: f64) -> T {
    let rank = (share * sorted.len() as f64).ceil() as usize;
    sorted[rank.clamp(1, sorted.len()) - 1]
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub median: f64,
    /// Half the distance from the least value to the greatest, as a share of the median.
    /// `None` if there is one value only, or the median is zero.
    pub spread: Option<f64>,
}

impl Summary {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let range = values.last()? - values.first()?;
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        let spread = (values.len() > 1 && median > 0.0).then(|| range / 2.0 / median);
        Some(Self { median, spread })
    }
}
