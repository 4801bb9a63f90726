//! The route for links to other brokers.

use serde_json::json;

use super::call::Call;
use super::listing::{self, Key, Row};
use super::task::Outcome;
use crate::broker::operator::{Access, LinkReport, Slice};
use crate::message::Timestamp;

impl Row for LinkReport {
    const DESCRIBED_SORTS: &[&str] = &[
        "name",
        "kind",
        "state",
        "since",
        "pending",
        "pending_bytes",
        "sent",
        "received",
    ];

    fn key(&self, sort: &str, _now: Timestamp) -> Key {
        match sort {
            "kind" => Key::text(self.kind),
            "state" => Key::text(self.state),
            "since" => Key::number(self.since.0),
            "pending" => Key::number(self.pending),
            "pending_bytes" => Key::number(self.pending_bytes),
            "sent" => Key::number(self.sent),
            "received" => Key::number(self.received),
            _ => Key::text(&self.name),
        }
    }

    fn search_text(&self) -> String {
        let fixed = [self.name.as_str(), self.kind, self.state];
        listing::words(
            fixed
                .into_iter()
                .chain(self.addresses.iter().map(String::as_str))
                .map(Some),
        )
    }
}

pub fn list(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    call.operator.require_everything(Access::Monitor)?;
    listing::list(call, slice, json!({}), |_: &LinkReport| true)
}
