//! The report on a link to another broker.

use serde::Serialize;

use super::{Operator, Report};
use crate::broker::Broker;
use crate::message::Timestamp;

#[derive(Serialize)]
pub struct LinkReport {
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
    type Progress = ();

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        (from < broker.links().len() as u64).then_some(from)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let link = (broker.links().get(id as usize)).filter(|_| operator.is_administrator())?;
        let (settings, backlog) = (&link.settings, broker.backlog_of(link));
        let (last_error_at, last_error) = link.last_error.clone().unzip();
        Some(Self {
            name: settings.name.clone(),
            kind: settings.kind.word(),
            addresses: settings.address.iter().map(ToString::to_string).collect(),
            state: link.state.word(),
            since: link.since,
            pending: backlog.messages,
            pending_bytes: backlog.bytes,
            sent: link.sent,
            received: link.received,
            last_error,
            last_error_at,
        })
    }
}
