//! Runs a [`Session`]: the frame loop, waiting for the broker, the connection's share of a turn,
//! its timer, its end, and the fence before everything that it writes.

use std::net::SocketAddr;

use super::{Context, Output, Session, Step};
use crate::broker::{Broker, ClientState, ConnectionId, Event, Refusal};
use crate::store::Revision;
use crate::time::Now;

/// A small request can have a large answer, and unread answers stop the input only between turns.
const ANSWER_BYTES_PER_TURN: usize = 256 << 10;

/// When the driver wants its next call of [`Driver::receive`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// When there is more input.
    Open,
    /// In the next turn, since it has had its share of this one.
    NextTurn,
    /// After [`Event::Finished`] or [`Event::Resolved`].
    Waiting,
    /// Once the store is no longer congested.
    Throttled,
}

pub struct Driver<S: ?Sized> {
    state: ClientState,
    peer: SocketAddr,
    /// The outcome of the pending request, which the session has yet to hear.
    finished: Option<Result<(), Refusal>>,
    pub session: S,
}

impl<S: Session> Driver<S> {
    pub fn new(connection: ConnectionId, peer: SocketAddr, session: S) -> Self {
        Self {
            state: ClientState::new(connection),
            peer,
            finished: None,
            session,
        }
    }
}

impl<S: Session + ?Sized> Driver<S> {
    /// The client has shown a verified certificate with this subject.
    pub fn certify(&mut self, subject: Option<String>) {
        self.state.certify(subject);
    }

    /// Handles the whole frames at the start of `input`, and returns how many bytes they took.
    pub fn receive(
        &mut self,
        input: &[u8],
        broker: &mut Broker,
        output: &mut Output,
        now: Now,
    ) -> (usize, Flow) {
        let (session, written_before) = (&mut self.session, output.bytes.len());
        let context = &mut Context {
            client: broker.client(&mut self.state, now),
            output,
            peer: self.peer,
        };
        if let Some(outcome) = self.finished.take() {
            context.client.resume();
            fenced(context, |context| session.on_finished(outcome, context));
        }
        if !context.client.is_waiting() && session.deadline() <= now.mono {
            fenced(context, |context| session.on_timeout(context));
        }
        let mut taken = 0;
        let flow = loop {
            let has_had_its_turn = context.client.has_had_its_turn()
                || context.output.bytes.len() - written_before >= ANSWER_BYTES_PER_TURN;
            match () {
                () if context.output.closing => break Flow::Open,
                () if context.client.is_waiting() || context.client.is_backed_up() => {
                    break Flow::Waiting;
                }
                () if context.client.is_throttled() => break Flow::Throttled,
                () if has_had_its_turn => break Flow::NextTurn,
                () => {}
            }
            match fenced(context, |context| session.step(&input[taken..], context)) {
                Step::Consumed(length) => taken += length,
                Step::NeedMore => break Flow::Open,
            }
        };
        (taken, flow)
    }

    pub fn on_event(&mut self, event: Event<'_>, fence: Revision, output: &mut Output) {
        if let Event::Finished(outcome) = event {
            self.finished = Some(outcome);
            return;
        }
        let (start, is_last) = (output.bytes.len(), matches!(event, Event::Evicted(_)));
        // A session may hold what comes of the event back, and write it in a later call.
        self.state.await_revision(fence);
        self.session.on_event(event, output);
        output.fence(start, fence);
        output.closing |= is_last;
    }

    /// The output had no room for a delivery, and has some again.
    pub fn resume_output(&mut self, broker: &mut Broker, now: Now) {
        broker.client(&mut self.state, now).resume_output();
    }

    /// The socket has ended. This is not called when the broker stops, because the next start deals
    /// with what is in flight, and knows that no application has failed it.
    pub fn close(&mut self, broker: &mut Broker, output: &mut Output, now: Now) {
        let context = &mut Context {
            client: broker.client(&mut self.state, now),
            output,
            peer: self.peer,
        };
        let seen = fenced(context, |context| self.session.on_close(context));
        context.client.disconnect(seen);
    }
}

/// Whatever `call` writes waits for what the connection has asked for so far, except for a pong.
fn fenced<T>(context: &mut Context<'_>, call: impl FnOnce(&mut Context<'_>) -> T) -> T {
    let start = context.output.bytes.len();
    let result = call(context);
    if context.output.bytes.len() > start && !context.output.release_pong(start) {
        context.output.fence(start, context.client.request_fence());
    }
    result
}
