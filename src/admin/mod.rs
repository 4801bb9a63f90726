//! What operators can ask of the broker over HTTP. No sockets, no files.
//!
//! A request passes the guards, logs in and is routed. Its handler turns JSON into one of the
//! broker's operations and the outcome into JSON, over as many turns of the loop as that takes.

mod audit;
mod backlogs;
mod call;
mod clients;
mod console;
mod destinations;
mod durables;
mod exchange;
mod guard;
mod health;
mod history;
mod import;
mod latency;
mod links;
mod listing;
mod login;
mod maintenance;
mod messages;
mod metrics;
mod overview;
mod policies;
pub mod rendering;
mod routes;
mod routing;
mod send;
mod sessions;
mod set_aside;
mod task;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

pub use exchange::{Request, Response, Status};
pub use health::standby_response;
pub use maintenance::{BACKUP_CHUNK_BYTES, ReloadRequest};
pub use routes::ROUTES;
pub use task::{Answer, Task};

use crate::broker::operator::Slice;
use crate::broker::{Broker, ConnectionId};
use crate::budget::Budget;
use crate::message::Timestamp;
use crate::time::{Moment, Now};
use call::Call;
use latency::Histogram;
use task::Outcome;

/// What all requests together may do in one turn: about a millisecond's work.
const EFFORT: usize = 2048;
const LEAST_EFFORT: usize = 32;
const HISTORY_EFFORT: usize = 256;

/// What the server has measured of itself.
#[derive(Clone, Copy, Default)]
struct LoopMetrics {
    started_at: Timestamp,
    turns: Histogram,
    flushes: Histogram,
}

/// Where a request comes from.
pub struct Caller {
    pub connection: ConnectionId,
    pub peer: SocketAddr,
    pub certificate_subject: Option<String>,
}

/// What lasts from one request to the next.
#[derive(Default)]
struct Shared {
    metrics: LoopMetrics,
    history: history::History,
    sessions: RefCell<sessions::LoginTokens>,
    reload_requests: RefCell<VecDeque<ReloadRequest>>,
}

/// Serves the requests of all operators.
pub struct AdminService {
    shared: Shared,
    slices_this_turn: usize,
    slices_last_turn: usize,
}

impl AdminService {
    pub fn new(started_at: Timestamp) -> Self {
        Self {
            shared: Shared {
                metrics: LoopMetrics {
                    started_at,
                    ..LoopMetrics::default()
                },
                ..Shared::default()
            },
            slices_this_turn: 0,
            slices_last_turn: 0,
        }
    }

    pub fn note_flush(&mut self, time: Duration) {
        self.shared.metrics.flushes.add(time);
    }

    /// Call at the end of every turn.
    pub fn note_turn(&mut self, time: Duration) {
        self.shared.metrics.turns.add(time);
        self.slices_last_turn = std::mem::take(&mut self.slices_this_turn);
    }

    /// When [`Self::keep_history`] has work to do.
    pub fn deadline(&self, broker: &Broker) -> Moment {
        self.shared.history.deadline(broker)
    }

    pub fn keep_history(&mut self, broker: &mut Broker, now: Now) {
        if self.deadline(broker) <= now.mono {
            self.shared
                .history
                .step(&mut Slice::new(broker, Budget::of(HISTORY_EFFORT), now));
        }
    }

    pub fn next_reload_request(&mut self) -> Option<ReloadRequest> {
        self.shared.reload_requests.get_mut().pop_front()
    }

    pub fn answer(
        &mut self,
        request: &Request<'_>,
        caller: &Caller,
        broker: &mut Broker,
        now: Now,
    ) -> Answer {
        let slice = &mut self.slice(broker, now);
        receive(request, caller, &self.shared, slice).unwrap_or_else(Answer::Ready)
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
    caller: &Caller,
    shared: &Shared,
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
    // The console's files hold no secret, and include the login page.
    if let Some(asset) = console::asset(request.path) {
        return Ok(Answer::Ready(if request.method == "GET" {
            asset
        } else {
            routes::wrong_method(&["GET"])
        }));
    }
    match login::operator_of(request, caller, shared, slice)? {
        Some(operator) => routes::follow(&Call::new(request, operator, shared), slice),
        None => Ok(Answer::NotYet),
    }
}
