//! The routes that every kind of backlog has: browsing it, purging it, and taking single messages
//! out of it.

use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, invalid};
use super::task::{Outcome, after, reply};
use super::{Response, Status, destinations, durables, set_aside};
use crate::broker::dead_letters;
use crate::broker::operator::{
    Access, Action, Denial, DurableKey, Loss, LossCount, Purge, Recipient, Removal, Scope, Slice,
    Source, Transfer, Transferred,
};
use crate::message::Address;

/// Which messages of a backlog are meant, and where they go.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Choice {
    refs: Option<Vec<String>>,
    selector: Option<String>,
    /// Leaving out `refs` and `selector` by mistake must not mean everything.
    #[serde(default)]
    all: bool,
    to: Option<Target>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Target {
    Queue(String),
    Durable(DurableKey),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Letters {
    refs: Option<Vec<String>>,
    selector: Option<String>,
}

/// The backlog that the path and the parameters name. Its messages take the admin right.
pub fn source(call: &Call, slice: &Slice<'_>) -> Result<Source, Response> {
    Ok(match call.subject() {
        "durable" => Source::Subscription(durables::find(call, Access::Admin, slice)?),
        "set-aside" => Source::Subscription(set_aside::find(call, Access::Admin, slice)?),
        "transaction" => {
            Source::Subscription(slice.find_transaction(&call.operator, call.required("xid")?)?)
        }
        _ => Source::Destination(destinations::find(call, Access::Admin, slice)?),
    })
}

/// Counts what would go, and answers a dry run with that. Otherwise it goes on with `then`, unless
/// the caller has agreed to less.
pub fn guarded(
    call: &Call,
    source: Source,
    removal: Removal,
    slice: &mut Slice<'_>,
    then: impl FnOnce(Loss, &mut Slice<'_>) -> Outcome + Send + 'static,
) -> Outcome {
    let (is_dry_run, at_most) = (call.is_dry_run()?, call.parsed::<u64>("at_most")?);
    after(
        LossCount::new(slice.broker(), source, removal),
        slice,
        move |loss, slice| {
            let messages = loss.purged + loss.retained;
            match at_most.filter(|at_most| messages > *at_most) {
                _ if is_dry_run => reply(&loss),
                Some(at_most) => {
                    let cause = format!(
                        "{messages} messages would go, and at most {at_most} were agreed to; nothing was changed"
                    );
                    Err(Response::error(Status::CONFLICT, &cause))
                }
                None => then(loss, slice),
            }
        },
    )
}

pub fn purge(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let source = source(call, slice)?;
    // It takes nothing that arrives after this, and so nothing that has not been counted.
    let purge = Purge::new(slice.broker(), source);
    guarded(call, source, Removal::Purge, slice, |_, slice| {
        after(purge, slice, |loss, _| reply(&loss))
    })
}

pub fn delete_messages(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    transfer(call, slice, |to| {
        to.map_or(Ok(Action::Delete), |_| {
            Err(invalid("deleting takes no `to`"))
        })
    })
}

pub fn move_messages(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    transfer(call, slice, |to| to.map(Action::Move).ok_or_else(no_target))
}

pub fn copy_messages(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    transfer(call, slice, |to| to.map(Action::Copy).ok_or_else(no_target))
}

pub fn replay(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let Letters { refs, selector } = call.body()?;
    let answer = |outcome: Transferred| {
        let first = outcome.reasons.first().map(|it| &it.reason);
        reply(
            &json!({ "replayed": outcome.messages, "skipped": outcome.skipped, "reason": first, "reasons": outcome.reasons }),
        )
    };
    let queue = match slice.find_destination(
        &call.operator,
        Access::Admin,
        Address::queue(call.text("queue").unwrap_or(dead_letters::QUEUE)),
    ) {
        Err(Denial::Missing(_)) if call.text("queue").is_none() => {
            return answer(Transferred::default());
        }
        found => Source::Destination(found?),
    };
    let job = Transfer::new(
        slice.broker(),
        &call.operator,
        queue,
        scope(refs)?,
        selector.as_deref(),
        Action::Replay,
    )?;
    after(job.dry_run(call.is_dry_run()?), slice, move |outcome, _| {
        answer(outcome)
    })
}

fn transfer(
    call: &Call,
    slice: &mut Slice<'_>,
    action: fn(Option<Recipient>) -> Result<Action, Response>,
) -> Outcome {
    let (
        source,
        Choice {
            refs,
            selector,
            all,
            to,
        },
    ) = (source(call, slice)?, call.body()?);
    let selector = selector.filter(|text| !text.trim().is_empty());
    if all == (refs.is_some() || selector.is_some()) {
        return Err(invalid(
            "choose the messages either by refs or a selector, or with \"all\": true",
        ));
    }
    let recipient = to.map(|to| match to {
        Target::Queue(name) => slice
            .find_destination(&call.operator, Access::Admin, Address::queue(&name))
            .map(Recipient::Queue),
        Target::Durable(key) => slice
            .find_durable(&call.operator, Access::Admin, &key)
            .map(Recipient::Durable),
    });
    let action = action(recipient.transpose()?)?;
    let job = Transfer::new(
        slice.broker(),
        &call.operator,
        source,
        scope(refs)?,
        selector.as_deref(),
        action,
    )?;
    after(job.dry_run(call.is_dry_run()?), slice, |outcome, _| {
        reply(&outcome)
    })
}

fn scope(refs: Option<Vec<String>>) -> Result<Scope, Response> {
    Ok(match refs {
        Some(refs) => Scope::Chosen(refs.iter().map(|it| it.parse()).collect::<Result<_, _>>()?),
        None => Scope::All(None),
    })
}

fn no_target() -> Response {
    let example: Value = json!({ "to": { "queue": "NAME" } });
    invalid(format!(
        "say where the messages go, as in {example}, or with a durable in place of the queue"
    ))
}
