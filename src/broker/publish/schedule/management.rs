//! Browsing and cancelling scheduled messages, by a message to ActiveMQ's management topic. A user
//! reaches the jobs that are its own, and those on destinations that it administers.

use std::rc::Rc;

use super::terms::JOB_ID;
use crate::auth::Right;
use crate::broker::connections::Notice;
use crate::broker::core::Core;
use crate::broker::identity::Identity;
use crate::broker::limits::check_count;
use crate::broker::publish::{self, copy_of};
use crate::broker::upkeep::Task;
use crate::broker::{ConnectionId, Refusal, RefusalKind, Ticket, audit};
use crate::budget::{Budget, Progress};
use crate::message::{Address, AddressKind, Message, Timestamp};
use crate::store::{Cause, CursorId, Located, Seq};

pub const MANAGEMENT: Address<&str> = Address {
    kind: AddressKind::Topic,
    name: "ActiveMQ.Scheduler.Management",
};
const ACTION: &str = "AMQ_SCHEDULER_ACTION";
const MAX_REQUESTS: usize = 256;

enum Action {
    Browse { reply_to: Address },
    Remove { job: String },
    RemoveAll,
}

pub struct Request {
    connection: ConnectionId,
    ticket: Ticket,
    identity: Rc<Identity>,
    action: Action,
    times: std::ops::RangeInclusive<Timestamp>,
    /// The cursors that are still to be read, with their ends. The last goes on at `from`.
    cursors: Vec<(CursorId, Seq)>,
    from: Seq,
    removed: u64,
}

/// The request is resolved once it has been carried out.
pub fn request(
    core: &mut Core,
    connection: ConnectionId,
    identity: &Rc<Identity>,
    message: &Message<'_>,
) -> Result<Ticket, Refusal> {
    let text = |name| message.properties.get(name).map(|value| value.to_string());
    let invalid = |reason: String| RefusalKind::Invalid.because(reason);
    let action = match text(ACTION).as_deref() {
        Some("BROWSE") => Action::Browse {
            reply_to: message
                .reply_to
                .ok_or_else(|| invalid("BROWSE needs a JMSReplyTo".into()))?
                .owned(),
        },
        Some("REMOVE") => Action::Remove {
            job: text(JOB_ID)
                .ok_or_else(|| invalid(format!("REMOVE needs the property {JOB_ID}")))?,
        },
        Some("REMOVEALL") => Action::RemoveAll,
        _ => {
            return Err(invalid(format!(
                "{ACTION} has to be BROWSE, REMOVE or REMOVEALL"
            )));
        }
    };
    let time = |name| {
        let parse = |text: String| {
            text.trim()
                .parse()
                .map(Timestamp)
                .map_err(|_| invalid(format!("{name} has to be milliseconds since 1970")))
        };
        text(name).map(parse).transpose()
    };
    let times = time("ACTION_START_TIME")?.unwrap_or_default()
        ..=time("ACTION_END_TIME")?.unwrap_or(Timestamp::NEVER);
    check_count(
        core.schedule.requests.len(),
        MAX_REQUESTS,
        "requests to the scheduler",
    )?;
    let cursors = core
        .schedule
        .subscription
        .into_iter()
        .flat_map(|id| core.store.cursors_of(id));
    let cursors = cursors
        .filter_map(|id| Some((id, core.store.cursor(id)?.end())))
        .collect();
    let ticket = core.connections.issue_ticket();
    core.schedule.requests.push_back(Request {
        connection,
        ticket,
        identity: identity.clone(),
        action,
        times,
        cursors,
        from: Seq(0),
        removed: 0,
    });
    core.agenda.soon(Task::PublishDelayed);
    Ok(ticket)
}

/// Works on the oldest request.
pub(super) fn step(core: &mut Core, budget: &mut Budget) {
    let Some(mut request) = core.schedule.requests.pop_front() else {
        return;
    };
    let outcome = match request.advance(core, budget) {
        Ok(Progress::More) => return core.schedule.requests.push_front(request),
        outcome => outcome.map(drop),
    };
    if request.removed > 0 {
        audit::record(
            core,
            &request.identity,
            "cancel",
            "scheduled messages",
            request.removed,
        );
    }
    core.connections.notify(
        request.connection,
        Notice::Resolved(request.ticket, outcome),
    );
}

impl Request {
    fn advance(&mut self, core: &mut Core, budget: &mut Budget) -> Result<Progress, Refusal> {
        while let Some((cursor, end)) = self.cursors.last().copied() {
            if budget.is_spent() {
                return Ok(Progress::More);
            }
            budget.spend(1);
            let Some(located) = core
                .store
                .next_owed(cursor, self.from)
                .filter(|it| it.seq() < end)
            else {
                self.cursors.pop();
                self.from = Seq(0);
                continue;
            };
            self.from = located.seq().next();
            if self.times.contains(&located.due()) {
                budget.spend_on_bytes(4 * located.size() as usize);
                self.visit(core, cursor, &located)?;
            }
        }
        Ok(Progress::Done)
    }

    fn visit(
        &mut self,
        core: &mut Core,
        cursor: CursorId,
        located: &Located,
    ) -> Result<(), Refusal> {
        let Some(encoded) = copy_of(&mut core.store, located) else {
            return Ok(());
        };
        let job = Message::decode(&encoded).expect("the store has checked it");
        let administers = job
            .bound_for
            .is_some_and(|to| to.parts().all(|part| self.identity.may(Right::Admin, part)));
        let is_own = self.identity.user().is_some() && self.identity.user() == job.user_id;
        match &self.action {
            _ if !administers && !is_own => {}
            Action::Browse { reply_to } => {
                let fresh = core.message_ids.fresh();
                let copy = Message {
                    id: fresh.id(),
                    persistent: false,
                    original_destination: job.bound_for,
                    ..job
                };
                publish::publish_as_it_is(core, &self.identity, reply_to.borrowed(), &copy)?;
            }
            Action::Remove { job: wanted }
                if job
                    .properties
                    .get(JOB_ID)
                    .map_or_else(|| job.id.to_string(), |id| id.to_string())
                    != *wanted => {}
            Action::Remove { .. } | Action::RemoveAll => {
                core.store.settle(cursor, located, Cause::Purged);
                self.removed += 1;
            }
        }
        Ok(())
    }
}
