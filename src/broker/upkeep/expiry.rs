//! Expiry. A pass finds what is due wherever it lies, and removes it from its lane once for all
//! subscriptions. Dispatch catches what falls due between passes.

use std::time::Duration;

use super::expired::{ExpiryProgress, apply_expiry_policy};
use crate::broker::core::Core;
use crate::broker::subscriptions::catch_up;
use crate::budget::{Budget, Progress};
use crate::store::{Cause, Due, DueScan, Extent, LaneId, Located, Seq, SubscriptionId};
use crate::time::Moment;

const PAUSE_BETWEEN_PASSES: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Expiry {
    scan: DueScan,
    is_under_way: bool,
    /// The earliest that the next pass may start.
    rested_at: Moment,
    /// The message at which the last step stopped, and how far it had got with it.
    paused: Option<(LaneId, Seq, ExpiryProgress)>,
    /// In this lane, the filters before this subscription's have seen all below this seq.
    filtered: Option<(LaneId, Seq, Option<SubscriptionId>)>,
    /// The expired messages of one lane, which are about to be removed together.
    batch: (LaneId, Vec<Extent>),
}

impl Expiry {
    pub fn next_pass(&self, core: &Core) -> Moment {
        core.now
            .moment_of(core.store.earliest_due())
            .max(self.rested_at)
    }

    /// Returns when there is more to do, apart from the next pass.
    pub fn step(&mut self, core: &mut Core, budget: &mut Budget) -> Moment {
        if !std::mem::replace(&mut self.is_under_way, true) {
            self.scan.start(&core.store, core.now.wall);
            self.filtered = None;
        }
        let progress = self.advance(core, budget);
        self.remove_batch(core, budget);
        if progress == Progress::More {
            return Moment::ORIGIN;
        }
        self.is_under_way = false;
        self.rested_at = core.now.mono.after(PAUSE_BETWEEN_PASSES);
        Moment::NEVER
    }

    fn advance(&mut self, core: &mut Core, budget: &mut Budget) -> Progress {
        loop {
            let resumed = self
                .paused
                .take()
                .and_then(|(lane, seq, progress)| Some((core.store.locate(lane, seq)?, progress)));
            let is_published = |lane: LaneId| core.destinations.is_published(lane.destination());
            let (message, mut progress) = match resumed {
                Some(resumed) => resumed,
                None => match self
                    .scan
                    .next(&mut core.store, is_published, core.now.wall, budget)
                {
                    Due::Message(message) => (message, ExpiryProgress::default()),
                    Due::Paused => return Progress::More,
                    Due::End => return Progress::Done,
                },
            };
            if !self.await_filters(core, &message, budget).is_done()
                || !apply_expiry_policy(core, &message, &mut progress, budget).is_done()
            {
                self.paused = Some((message.lane(), message.seq(), progress));
                return Progress::More;
            }
            if progress.stays {
                self.scan.retry(&message);
                continue;
            }
            if self.batch.0 != message.lane() {
                self.remove_batch(core, budget);
            }
            self.batch.0 = message.lane();
            self.batch.1.push(message.extent());
        }
    }

    /// Every filter sees a message before it expires, so that each subscription counts only its
    /// own.
    fn await_filters(
        &mut self,
        core: &mut Core,
        message: &Located,
        budget: &mut Budget,
    ) -> Progress {
        let lane = message.lane();
        let known = self
            .filtered
            .filter(|(of, end, _)| *of == lane && message.seq() < *end);
        let lane_end = || core.store.lane(lane).expect("the message is in it").end();
        let (_, end, next) = self
            .filtered
            .insert(known.unwrap_or_else(|| (lane, lane_end(), Some(SubscriptionId(0)))));
        while let Some(id) =
            next.and_then(|from| core.subscriptions.filtered(lane.destination(), from).next())
        {
            budget.spend(1);
            if budget.is_spent() || !catch_up(core, lane.cursor(id), *end, budget).is_done() {
                return Progress::More;
            }
            *next = Some(id.next());
        }
        *next = None;
        Progress::Done
    }

    fn remove_batch(&mut self, core: &mut Core, budget: &mut Budget) {
        let (lane, extents) = &mut self.batch;
        if !extents.is_empty() {
            budget.spend(8);
            core.store.remove(*lane, Cause::Expired, extents);
            core.consumers.notice_losses(lane.destination());
            extents.clear();
        }
    }
}
