//! The API's part for properties that are set on a pattern.

use serde_json::json;

use super::call::{Call, invalid};
use super::destinations::{PropertyChanges, as_text};
use super::listing::{self, Key, Row};
use super::task::{Outcome, after, reply};
use crate::broker::operator::{PolicyReport, Slice};
use crate::message::{Address, Timestamp};

impl Row for PolicyReport {
    const DESCRIBED_SORTS: &[&str] = &["pattern"];

    fn key(&self, _sort: &str, _now: Timestamp) -> Key {
        Key::text(&self.pattern)
    }

    fn search_text(&self) -> String {
        self.pattern.clone()
    }
}

pub fn list(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    listing::list(call, slice, json!({}), |_: &PolicyReport| true)
}

pub fn change(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let pattern = Address::with_scheme(call.required("pattern")?);
    let pattern = pattern
        .filter(|it| !it.kind.is_temporary())
        .ok_or_else(|| invalid("the pattern has to start with topic:// or queue://"))?;
    let PropertyChanges {
        properties,
        replace,
    } = call.body()?;
    let (report, job) = slice.set_policy(&call.operator, pattern, &as_text(properties), replace)?;
    after(job, slice, move |outcome, _| {
        reply(
            &json!({"pattern": report.pattern, "properties": report.properties, "needs_restart": outcome.needs_restart}),
        )
    })
}
