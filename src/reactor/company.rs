//! Lets publishers that share a flush go on sharing it.
//!
//! A publisher that waits for each confirmation sends again as soon as it has one. If the next
//! flush started with the first to come back, the rest would wait for it, and then for their own.

use std::time::{Duration, Instant};

use super::{Reactor, SocketId, find};

/// How long after its confirmation, or after another has come back, a publisher is expected.
pub(super) const GRACE: Duration = Duration::from_micros(60);
/// No flush is put off for longer than this.
const LONGEST_WAIT: Duration = Duration::from_micros(800);

pub(super) struct Company {
    /// The connections that had answers released by the last flush, and have none waiting yet.
    absent: Vec<SocketId>,
    pub last_news: Instant,
    waiting_since: Option<Instant>,
}

impl Company {
    pub fn new() -> Self {
        Self {
            absent: Vec::new(),
            last_news: Instant::now(),
            waiting_since: None,
        }
    }
}

impl<T> Reactor<T> {
    /// Whether the flush is better left to the next turn. Never so for a lone publisher.
    pub fn expects_company(&mut self, now: Instant) -> bool {
        let (company, connections) = (&mut self.company, &mut self.connections);
        let expected = company.absent.len();
        (company.absent)
            .retain(|id| find(connections, *id).is_some_and(|it| it.outbound.unread_answers == 0));
        if company.absent.len() < expected {
            company.last_news = now;
        }
        !company.absent.is_empty()
            && now - company.last_news < GRACE
            && now - *company.waiting_since.get_or_insert(now) < LONGEST_WAIT
    }

    /// For just before the held output is written.
    pub(super) fn note_company(&mut self) {
        let (company, connections) = (&mut self.company, &mut self.connections);
        company.absent.clone_from(&self.held);
        (company.absent)
            .retain(|id| find(connections, *id).is_some_and(|it| it.outbound.unread_answers > 0));
        company.waiting_since = None;
    }
}
