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
pub mod rendering;
mod routes;
mod send;
mod task;

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::json;

pub use exchange::{Request, Response, Status};
pub use routes::ROUTES;
pub use task::{Answer, Task};

use crate::broker::operator::{Budget, Operator, Slice};
use crate::broker::{Broker, ConnectionId, Login, Refusal, RefusalKind};
use crate::message::Timestamp;
use crate::time::Now;
use call::Call;
use latency::Histogram;
use task::Outcome;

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
        now: Now,
    ) -> Answer {
        let vitals = self.vitals;
        receive(request, caller, vitals, &mut self.slice(broker, now)).unwrap_or_else(Answer::Ready)
    }

    pub fn resume(&mut self, task: Task, broker: &mut Broker, now: Now) -> Answer {
        task(&mut self.slice(broker, now)).unwrap_or_else(Answer::Ready)
    }

    /// The requests under way share a turn's effort.
    fn slice<'a>(&mut self, broker: &'a mut Broker, now: Now) -> Slice<'a> {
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
    let follow = |operator, slice: &mut Slice<'_>| {
        routes::follow(&Call::new(request, operator, vitals), slice)
    };
    if slice.broker.config().users.is_empty() {
        return follow(Operator::default(), slice);
    }
    let (user, password) = guard::credentials(request)?;
    let login = Login {
        protocol: "http",
        peer: Some(caller.peer),
        user: Some(user),
        password: Some(password),
        ..Login::default()
    };
    let operator = (slice.broker).log_in_operator(caller.connection, login, slice.now);
    match operator.map_err(failed_login)? {
        None => Ok(Answer::NotYet),
        Some(operator) if operator.administers_anything() => follow(operator, slice),
        Some(operator) => {
            let user = operator.user().unwrap_or_default();
            let cause = format!("user {user:?} has no admin right");
            Err(Response::error(Status::FORBIDDEN, &cause))
        }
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
