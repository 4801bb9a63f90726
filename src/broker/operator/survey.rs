//! Reports on the things that the broker has, and a walk over all of one kind.

use serde::Serialize;

use super::{Job, Operator, Slice, View};
use crate::broker::Broker;
use crate::budget::Progress;
use crate::message::Timestamp;
use crate::store::{Cause, Outcomes, Tally};

/// What describing one thing, or counting for one cursor, takes from a budget.
pub(super) const VISIT_COST: usize = 4;

/// It is first described, which is cheap, and then counted if its counts are wanted.
pub trait Report: Serialize + Sized + Send + 'static {
    /// How far counting has got.
    type Progress: Default + Send;

    /// The lowest id from `from` on that may have a report.
    fn next_id(broker: &Broker, from: u64) -> Option<u64>;

    /// `None` if there is no such thing, or the operator may not see it.
    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self>;

    fn count(&mut self, _progress: &mut Self::Progress, _view: &mut View<'_>) -> Progress {
        Progress::Done
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    pub pending: u64,
    pub pending_bytes: u64,
    pub in_flight: u64,
    pub oldest_age_ms: Option<u64>,
    pub enqueued: u64,
    pub dequeued: u64,
    pub expired: u64,
    pub dropped: u64,
    pub purged: u64,
    pub dead_lettered: u64,
    pub lost: u64,
    pub moved: u64,
}

impl Counts {
    pub(super) fn add_pending(&mut self, pending: Tally) {
        self.pending += pending.messages;
        self.pending_bytes += pending.bytes;
    }

    pub(super) fn set_outcomes(&mut self, outcomes: Outcomes) {
        self.dequeued = outcomes[Cause::Consumed];
        self.expired = outcomes[Cause::Expired];
        self.dropped = outcomes[Cause::Dropped];
        self.purged = outcomes[Cause::Purged];
        self.dead_lettered = outcomes[Cause::DeadLettered];
        self.lost = outcomes[Cause::Lost];
        self.moved = outcomes[Cause::Moved];
    }
}

pub trait Visitor<R>: Send + 'static {
    /// Asked before the report is counted.
    fn wants(&self, _report: &R) -> bool {
        true
    }

    fn visit(&mut self, id: u64, report: R, now: Timestamp);
}

/// How much a visitor needs of each report.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Described,
    Counted,
}

/// Shows a visitor every report that the operator may see, and then hands the visitor back.
pub struct Survey<R: Report, V> {
    operator: Operator,
    depth: Depth,
    visitor: Option<V>,
    from: u64,
    counting: Option<(u64, R, R::Progress)>,
}

impl<R: Report, V> Survey<R, V> {
    pub fn new(operator: &Operator, depth: Depth, visitor: V) -> Self {
        Self {
            operator: operator.clone(),
            depth,
            visitor: Some(visitor),
            from: 0,
            counting: None,
        }
    }
}

impl<R: Report, V: Visitor<R>> Job for Survey<R, V> {
    type Output = V;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<V> {
        let visitor = self.visitor.as_mut()?;
        while !slice.budget.is_spent() {
            if let Some((id, mut report, mut progress)) = self.counting.take() {
                if self.depth == Depth::Counted
                    && !report.count(&mut progress, &mut slice.view()).is_done()
                {
                    self.counting = Some((id, report, progress));
                    return None;
                }
                visitor.visit(id, report, slice.now().wall);
            }
            let Some(id) = R::next_id(slice.broker, self.from) else {
                return self.visitor.take();
            };
            self.from = id + 1;
            slice.budget.spend(VISIT_COST);
            self.counting = R::describe(slice.broker, &self.operator, id)
                .filter(|report| visitor.wants(report))
                .map(|report| (id, report, Default::default()));
        }
        None
    }
}
