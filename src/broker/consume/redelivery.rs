//! Redelivery with a delay. A message that has failed waits in its subscription as usual, and
//! dispatch passes over it until its time has come. A restart ends the wait early.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{Item, Unacked};
use crate::broker::core::Core;
use crate::config::DestinationPolicy;
use crate::store::{CursorId, Seq};
use crate::time::Moment;

/// This is the limit for a message that consumers refuse, where a delay is set and no limit is.
const DEFAULT_MAX_DELIVERIES: u32 = 7;

#[derive(Default)]
pub struct RedeliveryDelays {
    /// Maps the end of each stretch that waits to its start.
    stretches: BTreeMap<(CursorId, Seq), Seq>,
    deadlines: BTreeSet<(Moment, CursorId, Seq)>,
}

impl RedeliveryDelays {
    pub fn holds(&self, cursor: CursorId, seq: Seq) -> bool {
        let next = self.stretches.range((cursor, seq.next())..).next();
        next.is_some_and(|((of, _), start)| *of == cursor && *start <= seq)
    }

    pub fn deadline(&self) -> Moment {
        self.deadlines
            .first()
            .map_or(Moment::NEVER, |(deadline, ..)| *deadline)
    }

    /// The start of a stretch whose wait is over.
    pub fn next_due(&mut self, now: Moment) -> Option<(CursorId, Seq)> {
        let (_, cursor, end) = (self.deadline() <= now).then(|| self.deadlines.pop_first())??;
        Some((
            cursor,
            self.stretches.remove(&(cursor, end)).unwrap_or_default(),
        ))
    }
}

/// The messages have just come back, and count as delivered once more.
pub(super) fn delay(core: &mut Core, cursor: CursorId, seqs: Range<Seq>) {
    let Some((policy, deliveries)) = standing(core, cursor, seqs.start) else {
        return;
    };
    if policy.max_deliveries.is_none_or(|limit| deliveries < limit) {
        let deadline = core.now.mono.after(policy.delay_after(deliveries));
        let delays = &mut core.consumers.redelivery_delays;
        delays.stretches.insert((cursor, seqs.end), seqs.start);
        delays.deadlines.insert((deadline, cursor, seqs.end));
    }
}

/// Whether a delivery that its consumer has given up on gets another try, instead of becoming a
/// dead letter.
pub(super) fn has_another_try(core: &Core, delivery: &Unacked) -> bool {
    let Item::Stored { cursor, seq, .. } = delivery.item else {
        return false;
    };
    standing(core, cursor, seq).is_some_and(|(policy, earlier)| {
        earlier + 1 < policy.max_deliveries.unwrap_or(DEFAULT_MAX_DELIVERIES)
    })
}

/// The policy, if it delays redelivery, and how often the message has come back.
fn standing(core: &Core, cursor: CursorId, seq: Seq) -> Option<(&DestinationPolicy, u32)> {
    let policy = core.destinations.home(cursor.lane.destination())?.policy();
    policy.redelivery_delay?;
    Some((policy, core.store.cursor(cursor)?.deliveries(seq).count))
}
