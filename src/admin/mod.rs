//! What operators can ask of the broker over HTTP. No sockets, no files.
//!
//! A request passes the guards, logs in and is routed. Its handler turns JSON into one of the
//! broker's operations and the outcome into JSON, over as many turns of the loop as that takes.

mod backlogs;
mod call;
mod clients;
mod console;
mod destinations;
mod durables;
mod exchange;
mod guard;
mod health;
mod latency;
mod links;
mod listing;
mod messages;
mod metrics;
mod overview;
pub mod rendering;
mod routes;
mod send;
mod set_aside;
mod task;

use std::net::SocketAddr;
use std::time::Duration;

pub use exchange::{Request, Response, Status};
pub use routes::ROUTES;
pub use task::{Answer, Task};

use crate::broker::operator::{Operator, Slice};
use crate::broker::{Broker, ConnectionId, Login, Refusal, RefusalKind};
use crate::budget::Budget;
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
struct LoopMetrics {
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
pub struct AdminService {
    metrics: LoopMetrics,
    slices_this_turn: usize,
    slices_last_turn: usize,
}

impl AdminService {
    pub fn new(started_at: Timestamp) -> Self {
        Self {
            metrics: LoopMetrics {
                started_at,
                ..LoopMetrics::default()
            },
            slices_this_turn: 0,
            slices_last_turn: 0,
        }
    }

    pub fn note_flush(&mut self, time: Duration) {
        self.metrics.flushes.add(time);
    }

    /// Call at the end of every turn.
    pub fn note_turn(&mut self, time: Duration) {
        self.metrics.turns.add(time);
        self.slices_last_turn = std::mem::take(&mut self.slices_this_turn);
    }

    pub fn answer(
        &mut self,
        request: &Request<'_>,
        caller: Caller,
        broker: &mut Broker,
        now: Now,
    ) -> Answer {
        let metrics = self.metrics;
        receive(request, caller, metrics, &mut self.slice(broker, now))
            .unwrap_or_else(Answer::Ready)
    }

    pub fn resume(&mut self, task: Task, broker: &mut Broker, now: Now) -> Answer {
        task(&mut self.slice(broker, now)).unwrap_or_else(Answer::Ready)
    }

    /// The requests under way share a turn's effort.
    fn slice<'a>(&mut self, broker: &'a mut Broker, now: Now) -> Slice<'a> {
        self.slices_this_turn += 1;
        let share = EFFORT / self.slices_this_turn.max(self.slices_last_turn);
        Slice::new(broker, Budget::of(share.max(LEAST_EFFORT)), now)
    }
}

fn receive(
    request: &Request<'_>,
    caller: Caller,
    metrics: LoopMetrics,
    slice: &mut Slice<'_>,
) -> Outcome {
    if let Some(response) = health::probe(request.path, slice.broker()) {
        return Ok(Answer::Ready(if request.method == "GET" {
            response
        } else {
            routes::wrong_method(&["GET"])
        }));
    }
    guard::check(request, slice.broker().config())?;
    let follow = |operator, slice: &mut Slice<'_>| {
        routes::follow(&Call::new(request, operator, metrics), slice)
    };
    if slice.broker().config().users.is_empty() {
        return follow(Operator::anonymous(caller.peer), slice);
    }
    let (user, password) = guard::credentials(request)?;
    let login = Login {
        protocol: "http",
        peer: Some(caller.peer),
        user: Some(user),
        password: Some(password),
        ..Login::default()
    };
    let operator = slice.log_in(caller.connection, login);
    match operator.map_err(failed_login)? {
        None => Ok(Answer::NotYet),
        Some(operator) if operator.has_any_right() => follow(operator, slice),
        Some(operator) => {
            let user = operator.user().unwrap_or_default();
            let cause = format!("user {user:?} has no admin or monitor right");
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
