//! HTTP/1.1 between a client and `admin`. It knows no routes.

mod codec;

use super::{Context, Output};
use crate::admin::{Answer, Caller, Desk, Response, Task};
use codec::{Decoded, Framing};

/// One connection's requests, answered in order.
#[derive(Default)]
pub struct HttpSession {
    task: Option<(Task, Framing)>,
    /// The request at hand may change something, so its response waits for the flush.
    is_change: bool,
}

/// How far one call of [`HttpSession::receive`] got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    NeedsInput,
    /// Wants a call in the next turn, with or without new input.
    Working,
    Responded,
}

impl HttpSession {
    /// Handles at most one request, or one slice of one, and returns how many bytes it took.
    pub fn receive(
        &mut self,
        input: &[u8],
        desk: &mut Desk,
        context: &mut Context<'_>,
    ) -> (usize, Step) {
        if let Some((task, framing)) = self.task.take() {
            let answer = desk.resume(task, context.broker, context.now);
            return (0, self.pursue(answer, framing, context));
        }
        if context.broker.is_checking_operator(context.connection) {
            return (0, Step::Working);
        }
        match codec::decode(input) {
            Ok(Decoded::Incomplete) => (0, Step::NeedsInput),
            Ok(Decoded::AwaitsConsent) => {
                codec::encode_consent(&mut context.output.bytes);
                (0, Step::NeedsInput)
            }
            Ok(Decoded::Request {
                request,
                framing,
                length,
            }) => {
                self.is_change = request.method != "GET";
                let caller = Caller {
                    connection: context.connection,
                    peer: context.peer,
                };
                let answer = desk.answer(&request, caller, context.broker, context.now);
                let taken = if let Answer::NotYet = answer {
                    0
                } else {
                    length
                };
                (taken, self.pursue(answer, framing, context))
            }
            Err(refusal) => {
                refuse(&refusal, context.output);
                (input.len(), Step::Responded)
            }
        }
    }

    fn pursue(&mut self, answer: Answer, framing: Framing, context: &mut Context<'_>) -> Step {
        let response = match answer {
            Answer::Ready(response) => response,
            Answer::NotYet => return Step::Working,
            Answer::Later(task) => {
                self.task = Some((task, framing));
                return Step::Working;
            }
        };
        context.output.held |= self.is_change && context.broker.confirm_operation();
        codec::encode(&response, framing, &mut context.output.bytes);
        context.output.closing |= framing.closes;
        Step::Responded
    }
}

/// Sends `response` and closes the connection.
pub fn refuse(response: &Response, output: &mut Output) {
    codec::encode(response, Framing::LAST, &mut output.bytes);
    output.closing = true;
}
