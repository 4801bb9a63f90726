//! Taking in messages that were exported, or that `restante-tools dump` has printed.

use std::collections::VecDeque;

use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, invalid};
use super::task::{Outcome, after, reply};
use super::{Response, destinations, durables};
use crate::broker::operator::{Access, Denial, Incoming, Job, Operator, Recipient, Slice};
use crate::message::{Address, Message, Timestamp, exact_json};

/// What storing a message takes from a budget, beyond its bytes.
const IMPORT_COST: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Batch {
    messages: Vec<Value>,
}

/// A message that is refused ends the batch, and the error says how many went before it.
pub fn import(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let recipient = match call.subject() {
        "durable" => Recipient::Durable(durables::find(call, Access::Admin, slice)?),
        _ => Recipient::Queue(destinations::find(call, Access::Admin, slice)?),
    };
    let Batch { messages } = call.body()?;
    let importing = Importing {
        operator: call.operator.clone(),
        recipient,
        messages: messages.into(),
        imported: 0,
    };
    after(importing, slice, |imported, _| {
        reply(&json!({ "messages": imported? }))
    })
}

struct Importing {
    operator: Operator,
    recipient: Recipient,
    messages: VecDeque<Value>,
    imported: u64,
}

impl Importing {
    fn import(&self, json: &Value, slice: &mut Slice<'_>) -> Result<(), Response> {
        let place = format!("after {} messages were imported", self.imported);
        let encoded =
            exact_json::encode(json).map_err(|cause| invalid(format!("{place}: {cause}")))?;
        slice.budget.spend(IMPORT_COST);
        slice.budget.spend_on_bytes(4 * encoded.len());
        let message = Message::decode(&encoded).expect("it was encoded from a message");
        let topic = json["destination"]
            .as_str()
            .and_then(|name| Address::queue(name).parts().next());
        let due = json["deliver_at"].as_u64().map(Timestamp);
        slice
            .import(
                &self.operator,
                self.recipient,
                Incoming {
                    message: &message,
                    topic,
                    due,
                },
            )
            .map_err(|denial| match denial {
                Denial::Refused(refusal) => {
                    refusal.kind.because(format!("{place}: {refusal}")).into()
                }
                other => Denial::Conflict(format!("{place}: {}", other.reason())).into(),
            })
    }
}

impl Job for Importing {
    type Output = Result<u64, Response>;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output> {
        while !slice.budget.is_spent() && !slice.broker().store().is_congested() {
            let Some(json) = self.messages.pop_front() else {
                return Some(Ok(self.imported));
            };
            if let Err(response) = self.import(&json, slice) {
                return Some(Err(response));
            }
            self.imported += 1;
        }
        None
    }
}
