//! Decides which sealed segments to delete or rewrite. It does neither.

use crate::store::{SegmentId, Store};

const MAX_INPUTS: usize = 64;
/// This many small neighbours are merged even if all that they hold is live.
const CROWD: usize = 8;

#[derive(Clone, Copy, Debug)]
struct Sealed {
    id: SegmentId,
    length: u64,
    /// `None` if nothing in it is live.
    live: Option<u64>,
}

impl Sealed {
    fn waste(&self) -> u64 {
        self.length.saturating_sub(self.live.unwrap_or(0))
    }
}

pub struct SegmentUsage {
    /// In log order.
    sealed: Vec<Sealed>,
    segment_size: u64,
    /// The disk is full or about to be, so any gain is worth having.
    is_nearly_full: bool,
}

impl SegmentUsage {
    pub fn of(store: &Store, is_nearly_full: bool) -> Self {
        let placement = &store.state.placement;
        let sealed = placement.segments.iter().filter_map(|(id, segment)| {
            Some(Sealed {
                id: *id,
                length: segment.length?.into(),
                live: placement.live_bytes(*id),
            })
        });
        let segment_size = store.space.geometry.segment as u64;
        Self {
            sealed: sealed.collect(),
            segment_size,
            is_nearly_full,
        }
    }

    /// The segments below `horizon` in which nothing is live.
    pub fn dead(&self, horizon: SegmentId) -> Vec<SegmentId> {
        let dead = self
            .below(horizon)
            .iter()
            .filter(|segment| segment.live.is_none());
        dead.map(|segment| segment.id).take(MAX_INPUTS).collect()
    }

    /// Neighbours below `horizon` that are worth rewriting into one.
    pub fn sparse(&self, horizon: SegmentId) -> Vec<SegmentId> {
        let segments = self.below(horizon);
        let Some(centre) = self
            .most_wasteful(segments)
            .or_else(|| self.crowded(segments))
        else {
            return Vec::new();
        };
        let mut chosen = centre..centre + 1;
        let mut live = segments[centre].live.unwrap_or(0);
        let mut takes = |neighbour: Option<&Sealed>, count: usize| {
            let cheap =
                neighbour.filter(|next| self.is_small(next) || next.waste() > next.length / 2);
            let total = cheap.map(|next| live + next.live.unwrap_or(0));
            let fitting =
                total.filter(|total| *total <= self.segment_size / 2 && count < MAX_INPUTS);
            fitting.inspect(|total| live = *total).is_some()
        };
        while takes(segments.get(chosen.end), chosen.len()) {
            chosen.end += 1;
        }
        while takes(segments[..chosen.start].last(), chosen.len()) {
            chosen.start -= 1;
        }
        segments[chosen].iter().map(|segment| segment.id).collect()
    }

    /// Whether a later horizon would let something more be deleted or rewritten.
    pub fn wants_beyond(&self, horizon: SegmentId) -> bool {
        let beyond = &self.sealed[self.below(horizon).len()..];
        beyond.iter().any(|segment| segment.live.is_none())
            || self
                .sparse(SegmentId(u64::MAX))
                .last()
                .is_some_and(|id| *id >= horizon)
    }

    fn below(&self, horizon: SegmentId) -> &[Sealed] {
        &self.sealed[..self.sealed.partition_point(|segment| segment.id < horizon)]
    }

    /// Some waste is borne, or the segment that a subscriber is draining would be copied in vain.
    fn most_wasteful(&self, segments: &[Sealed]) -> Option<usize> {
        let in_use = self.sealed.iter().filter(|segment| segment.live.is_some());
        let (live, waste) = in_use.fold((0, 0), |(live, waste), segment| {
            (live + segment.live.unwrap_or(0), waste + segment.waste())
        });
        let is_too_much = self.is_nearly_full || waste > live / 3 + self.segment_size;
        let wasted_share = |segment: &Sealed| segment.waste() * 100 / segment.length.max(1);
        let worthwhile = segments.iter().enumerate().filter(|(_, segment)| {
            let enough = if is_too_much { 20 } else { 94 };
            segment.live.is_some()
                && wasted_share(segment) >= enough
                && segment.waste() > self.segment_size / 64
        });
        worthwhile
            .max_by_key(|(_, segment)| wasted_share(segment))
            .map(|(index, _)| index)
    }

    fn crowded(&self, segments: &[Sealed]) -> Option<usize> {
        segments
            .windows(CROWD)
            .position(|crowd| crowd.iter().all(|segment| self.is_small(segment)))
    }

    fn is_small(&self, segment: &Sealed) -> bool {
        segment.length <= self.segment_size / 16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: SegmentId = SegmentId(u64::MAX);

    /// Segments of `(length, live bytes)`, where a whole one is 1,600 bytes.
    fn usage(segments: &[(u64, u64)]) -> SegmentUsage {
        let sealed = (0..).zip(segments).map(|(id, &(length, live))| Sealed {
            id: SegmentId(id),
            length,
            live: (live > 0).then_some(live),
        });
        SegmentUsage {
            sealed: sealed.collect(),
            segment_size: 1600,
            is_nearly_full: false,
        }
    }

    #[test]
    fn a_backlog_being_drained_is_left_alone() {
        assert_eq!(
            usage(&[(1600, 400), (1600, 1600), (1600, 1600)]).sparse(ALL),
            []
        );
    }

    #[test]
    fn sparse_neighbours_become_one_without_their_dense_neighbour() {
        let usage = usage(&[(1600, 1600), (90, 90), (1600, 10), (1600, 20), (1600, 1500)]);
        assert_eq!(usage.sparse(ALL), [1, 2, 3].map(SegmentId));
    }

    #[test]
    fn nothing_at_or_beyond_the_horizon_is_touched() {
        let usage = usage(&[(1600, 0), (1600, 10), (1600, 10), (1600, 0)]);
        assert_eq!(usage.dead(SegmentId(2)), [SegmentId(0)]);
        assert_eq!(usage.sparse(SegmentId(2)), [0, 1].map(SegmentId));
        assert!(usage.wants_beyond(SegmentId(3)));
        assert!(!usage.wants_beyond(SegmentId(4)));
    }

    #[test]
    fn only_a_crowd_of_small_segments_is_merged() {
        assert_eq!(usage(&[(50, 50); CROWD - 1]).sparse(ALL), []);
        assert_eq!(usage(&[(50, 50); CROWD]).sparse(ALL).len(), CROWD);
    }
}
