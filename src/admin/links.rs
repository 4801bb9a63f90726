//! The route for links to other brokers.

use serde_json::json;

use super::call::Call;
use super::listing::{self, Key, Row};
use super::task::Outcome;
use crate::broker::operator::{LinkReport, Slice};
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

    fn texts(&self) -> impl Iterator<Item = &String> {
        self.addresses.iter().chain([&self.name])
    }
}

pub fn list(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    call.operator.require_administrator()?;
    listing::list(call, slice, json!({}), |_: &LinkReport| true)
}
