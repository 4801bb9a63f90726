//! Records each change and each refusal of a right, and lists what has been recorded.

use serde_json::{Value, json};

use super::call::Call;
use super::listing::{self, Key, Order, Row};
use super::task::{Answer, Outcome};
use super::{Response, Status};
use crate::broker::RefusalKind;
use crate::broker::operator::{Access, AuditReport, AuditedChange, Operator, Slice};
use crate::message::Timestamp;

/// The fields by which an answer says how many messages were affected.
const COUNT_FIELDS: [&str; 5] = ["purged", "retained", "messages", "replayed", "rewound"];

impl Row for AuditReport {
    const DESCRIBED_SORTS: &[&str] = &["time", "user", "action", "count"];
    const DEFAULT_ORDER: Order = Order::Descending;

    fn key(&self, sort: &str, _now: Timestamp) -> Key {
        match sort {
            "user" => Key::optional(self.entry.user.as_ref()),
            "action" => Key::text(&self.entry.action),
            "count" => Key::Number(self.entry.count),
            _ => Key::number(self.id),
        }
    }

    fn search_text(&self) -> String {
        let entry = &self.entry;
        listing::words([
            entry.user.as_deref(),
            entry.address.as_deref(),
            Some(&entry.action),
            Some(&entry.object),
        ])
    }
}

pub fn list(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    call.operator.require_everything(Access::Monitor)?;
    listing::list(call, slice, json!({}), |_: &AuditReport| true)
}

/// Runs the handler, and records how it ends.
pub fn recorded(
    call: &Call,
    slice: &mut Slice<'_>,
    handler: fn(&Call, &mut Slice<'_>) -> Outcome,
) -> Outcome {
    let is_change =
        call.method != "GET" && call.subject() != "session" && !call.is_dry_run().unwrap_or(false);
    let change =
        is_change.then(|| slice.begin_change(&call.operator, &action_of(call), &call.describe()));
    let outcome = handler(call, slice);
    record_end(outcome, call.operator.clone(), change, slice)
}

fn record_end(
    outcome: Outcome,
    operator: Operator,
    change: Option<AuditedChange>,
    slice: &mut Slice<'_>,
) -> Outcome {
    match (outcome, change) {
        (Ok(Answer::Later(task)), change) => Ok(Answer::Later(Box::new(move |slice| {
            record_end(task(slice), operator, change, slice)
        }))),
        (Err(response), change) if response.status == Status::FORBIDDEN => {
            change
                .into_iter()
                .for_each(|change| slice.withdraw_change(change));
            slice.note_refusal(
                &operator,
                &RefusalKind::Security.because(error_of(&response)),
            );
            Err(response)
        }
        (Err(response), Some(change)) => {
            slice.finish_change(change, Err(error_of(&response)));
            Err(response)
        }
        (Ok(Answer::Ready(response)), Some(mut change)) => {
            let answer = json_of(&response);
            let changed = answer["changed"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str);
            change.add_to_object(&Vec::from_iter(changed).join(", "));
            let is_report = answer.get("pending").is_some();
            let fields = COUNT_FIELDS
                .iter()
                .filter(|field| !is_report || **field == "rewound");
            slice.finish_change(
                change,
                Ok(fields
                    .filter_map(|field| answer[field].as_u64())
                    .reduce(u64::saturating_add)),
            );
            Ok(Answer::Ready(response))
        }
        (outcome, _) => outcome,
    }
}

/// The route in words, such as `purge queue`.
fn action_of(call: &Call) -> String {
    match (
        call.method,
        &call.path.split('/').skip(3).collect::<Vec<_>>()[..],
    ) {
        ("DELETE", [noun]) => format!("delete {noun}"),
        ("PATCH", [noun]) => format!("change {noun}"),
        (_, [plural]) if plural.ends_with('s') => {
            format!("create {}", plural.trim_end_matches('s'))
        }
        (_, [noun, "messages"]) => format!("send to {noun}"),
        (_, [noun, "messages", verb]) => format!("{verb} messages of {noun}"),
        (_, [noun, verb]) => format!("{verb} {noun}"),
        (_, words) => words.join(" "),
    }
}

fn json_of(response: &Response) -> Value {
    serde_json::from_slice(&response.body).unwrap_or_default()
}

fn error_of(response: &Response) -> String {
    json_of(response)["error"]
        .as_str()
        .unwrap_or_default()
        .to_owned()
}
