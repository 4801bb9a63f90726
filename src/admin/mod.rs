//! What operators can ask of the broker over HTTP. No sockets, no files.
//!
//! A request passes the guards, logs in and is routed. Its handler turns JSON into one of the
//! broker's operations and the outcome into JSON, over as many turns of the loop as that takes.

mod call;
mod clients;
mod console;
mod destinations;
mod durables;
mod exchange;
mod guard;
mod latency;
mod links;
mod listing;
mod messages;
mod metrics;
mod overview;
mod routes;
mod send;
mod task;

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::json;

pub use exchange::{Request, Response, Status};
pub use routes::ROUTES;
pub use task::{Answer, Task};

use crate::broker::operator::{Budget, Job, Operator, Slice};
use crate::broker::{Broker, ConnectionId, Login, Refusal, RefusalKind};
use crate::message::Timestamp;
use call::Call;
use latency::Histogram;
use task::{Outcome, after};

/// What all requests together may do in one turn: about a millisecond's work.
const EFFORT: usize = 2048;
const LEAST_EFFORT: usize = 32;

/// What the server has measured of itself.
#[derive(Clone, Copy, Default)]
struct Vitals {
    started_at: Timestamp,
    turns: Histogram,
    flushes: Histogram,
}

/// Where a request comes from.
#[derive(Clone, Copy)]
pub struct Caller {
    pub connection: ConnectionId,
    pub peer: SocketAddr,
}

/// Serves the requests of all operators.
pub struct Desk {
    vitals: Vitals,
    slices_this_turn: usize,
    slices_last_turn: usize,
}

impl Desk {
    pub fn new(started_at: Timestamp) -> Self {
        Self {
            vitals: Vitals {
                started_at,
                ..Vitals::default()
            },
            slices_this_turn: 0,
            slices_last_turn: 0,
        }
    }

    pub fn note_flush(&mut self, time: Duration) {
        self.vitals.flushes.add(time);
    }

    /// Call at the end of every turn.
    pub fn note_turn(&mut self, time: Duration) {
        self.vitals.turns.add(time);
        self.slices_last_turn = std::mem::take(&mut self.slices_this_turn);
    }

    pub fn answer(
        &mut self,
        request: &Request<'_>,
        caller: Caller,
        broker: &mut Broker,
        now: Timestamp,
    ) -> Answer {
        let vitals = self.vitals;
        receive(request, caller, vitals, &mut self.slice(broker, now)).unwrap_or_else(Answer::Ready)
    }

    pub fn resume(&mut self, task: Task, broker: &mut Broker, now: Timestamp) -> Answer {
        task(&mut self.slice(broker, now)).unwrap_or_else(Answer::Ready)
    }

    /// The requests under way share a turn's effort.
    fn slice<'a>(&mut self, broker: &'a mut Broker, now: Timestamp) -> Slice<'a> {
        self.slices_this_turn += 1;
        let share = EFFORT / self.slices_this_turn.max(self.slices_last_turn);
        Slice {
            broker,
            budget: Budget::of(share.max(LEAST_EFFORT)),
            now,
        }
    }
}

fn receive(
    request: &Request<'_>,
    caller: Caller,
    vitals: Vitals,
    slice: &mut Slice<'_>,
) -> Outcome {
    if (request.method, request.path) == ("GET", "/healthz") {
        return Ok(Answer::Ready(health(&slice.broker.problems())));
    }
    guard::check(request, slice.broker.config())?;
    let call = Call::new(request, vitals);
    if slice.broker.config().users.is_empty() {
        return routes::follow(&call, slice);
    }
    let (user, password) = guard::credentials(request)?;
    let login = Login {
        protocol: "http",
        peer: Some(caller.peer),
        user: Some(user),
        password: Some(password),
        ..Login::default()
    };
    let begun = slice
        .broker
        .begin_operator_login(caller.connection, login, slice.now);
    begun.map_err(failed_login)?;
    after(
        PasswordCheck(caller.connection),
        slice,
        move |outcome, slice| {
            let operator = outcome.map_err(failed_login)?;
            if !operator.administers_anything() {
                let user = operator.user().unwrap_or_default();
                return Err(Response::error(
                    Status::FORBIDDEN,
                    &format!("user {user:?} has no admin right"),
                ));
            }
            routes::follow(&call.by(operator), slice)
        },
    )
}

struct PasswordCheck(ConnectionId);

impl Job for PasswordCheck {
    type Output = Result<Operator, Refusal>;

    fn advance(&mut self, slice: &mut Slice<'_>) -> Option<Self::Output> {
        slice.broker.operator_login(self.0)
    }
}

fn failed_login(refusal: Refusal) -> Response {
    match refusal.kind {
        RefusalKind::Security => guard::challenge(&refusal.reason),
        _ => refusal.into(),
    }
}

fn health(problems: &[String]) -> Response {
    let (status, word) = match problems {
        [] => (Status::OK, "healthy"),
        _ => (Status::SERVICE_UNAVAILABLE, "unhealthy"),
    };
    Response::json(status, &json!({ "status": word, "problems": problems }))
}
