//! Lets publishers that share a flush go on sharing it.
//!
//! A publisher that waits for each confirmation sends again as soon as it has one. If the next
//! flush started before they are back, they would wait for it, and then for their own.

use std::time::{Duration, Instant};

use super::{Reactor, SocketId, find};

/// How long after its confirmation, or after another has come back, a publisher is expected.
pub(super) const GRACE: Duration = Duration::from_micros(60);
/// No flush is put off for longer than this.
const LONGEST_WAIT: Duration = Duration::from_micros(800);

pub(super) struct GroupCommit {
    /// The connections that had answers released by the last flush, and have none waiting yet.
    expected: Vec<SocketId>,
    pub last_arrival: Instant,
    waiting_since: Option<Instant>,
}

impl GroupCommit {
    pub fn new() -> Self {
        Self {
            expected: Vec::new(),
            last_arrival: Instant::now(),
            waiting_since: None,
        }
    }
}

impl<T> Reactor<T> {
    /// Whether the flush is better left to the next turn. That is never so for a lone publisher.
    pub fn should_delay_flush(&mut self, now: Instant) -> bool {
        let (group, connections) = (&mut self.group_commit, &mut self.connections);
        let before = group.expected.len();
        group
            .expected
            .retain(|id| find(connections, *id).is_some_and(|it| it.outbound.unread_answers == 0));
        if group.expected.len() < before {
            group.last_arrival = now;
        }
        !group.expected.is_empty()
            && now - group.last_arrival < GRACE
            && now - *group.waiting_since.get_or_insert(now) < LONGEST_WAIT
    }

    /// This is for just before fenced output is released.
    pub(super) fn expect_publishers_back(&mut self) {
        let (group, connections) = (&mut self.group_commit, &mut self.connections);
        group.expected.clone_from(&self.fenced);
        group
            .expected
            .retain(|id| find(connections, *id).is_some_and(|it| it.outbound.unread_answers > 0));
        group.waiting_since = None;
    }

    /// Those whose answers still wait have sent their next requests already.
    pub(super) fn note_release(&mut self) {
        let (group, connections) = (&mut self.group_commit, &mut self.connections);
        group
            .expected
            .retain(|id| find(connections, *id).is_some_and(|it| it.outbound.unread_answers == 0));
        group.last_arrival = Instant::now();
    }
}
