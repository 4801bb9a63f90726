//! A histogram of durations, cheap enough to add to on every turn of the loop.

use std::time::Duration;

/// The buckets' upper bounds, in microseconds.
const BOUNDS: [u64; 15] = [
    25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    1_000_000, 5_000_000,
];

#[derive(Clone, Copy, Default)]
pub struct Histogram {
    /// The last is for what is beyond all bounds.
    buckets: [u64; BOUNDS.len() + 1],
    sum: Duration,
}

impl Histogram {
    pub fn add(&mut self, time: Duration) {
        self.buckets[BOUNDS.partition_point(|bound| Duration::from_micros(*bound) < time)] += 1;
        self.sum += time;
    }

    /// Its samples in Prometheus's text format.
    pub fn samples(&self, name: &str) -> String {
        let bounds = BOUNDS
            .iter()
            .map(|bound| (*bound as f64 / 1e6).to_string())
            .chain(["+Inf".into()]);
        let (mut text, mut count) = (String::new(), 0);
        for (bound, bucket) in bounds.zip(self.buckets) {
            count += bucket;
            text += &format!("{name}_bucket{{le=\"{bound}\"}} {count}\n");
        }
        text + &format!(
            "{name}_sum {}\n{name}_count {count}\n",
            self.sum.as_secs_f64()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_all_below() {
        let mut histogram = Histogram::default();
        for micros in [25, 26, 6_000_000] {
            histogram.add(Duration::from_micros(micros));
        }
        let samples = histogram.samples("t");
        assert!(samples.starts_with("t_bucket{le=\"0.000025\"} 1\nt_bucket{le=\"0.00005\"} 2\n"));
        assert!(samples.ends_with(
            "t_bucket{le=\"5\"} 2\nt_bucket{le=\"+Inf\"} 3\nt_sum 6.000051\nt_count 3\n"
        ));
    }
}
