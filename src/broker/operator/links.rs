//! The report on a link to another broker.

use serde::Serialize;

use super::backlog::Counting;
use super::{Operator, Report, View};
use crate::broker::{Broker, links};
use crate::budget::Progress;
use crate::message::Timestamp;
use crate::store::SubscriptionId;

#[derive(Serialize)]
pub struct LinkReport {
    #[serde(skip)]
    forwarder: SubscriptionId,
    /// The part of `pending` that is from topics, and so is in no other report.
    #[serde(skip)]
    pub from_topics: super::Counts,
    pub name: String,
    pub kind: &'static str,
    pub addresses: Vec<String>,
    pub state: &'static str,
    pub since: Timestamp,
    pub pending: u64,
    pub pending_bytes: u64,
    pub sent: u64,
    pub received: u64,
    pub last_error: Option<String>,
    pub last_error_at: Option<Timestamp>,
}

impl Report for LinkReport {
    type Progress = Counting;

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        (from < broker.links().len() as u64).then_some(from)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let link = broker
            .links()
            .get(id as usize)
            .filter(|_| operator.sees_everything())?;
        let (settings, backlog) = (link.settings(), links::backlog_of(&broker.core, link));
        let (last_error_at, last_error) = link.last_error().cloned().unzip();
        Some(Self {
            forwarder: link.forwarder(),
            from_topics: super::Counts::default(),
            name: settings.name.clone(),
            kind: settings.kind.word(),
            addresses: settings.address.iter().map(ToString::to_string).collect(),
            state: if broker.are_links_held() {
                "closed"
            } else {
                link.state().word()
            },
            since: link.since(),
            pending: backlog.messages,
            pending_bytes: backlog.bytes,
            sent: link.sent(),
            received: link.received(),
            last_error,
            last_error_at,
        })
    }

    fn count(&mut self, progress: &mut Counting, view: &mut View<'_>) -> Progress {
        let Some(counts) = progress.advance(self.forwarder, view) else {
            return Progress::More;
        };
        self.from_topics = counts;
        if let Some(link) = view.links.forwarded_by(self.forwarder) {
            let backlog = links::backlog_of(view, link);
            (self.pending, self.pending_bytes) = (backlog.messages, backlog.bytes);
        }
        Progress::Done
    }
}
