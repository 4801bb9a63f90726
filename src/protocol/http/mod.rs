//! HTTP/1.1 between a client and `admin`. It knows no routes.

mod codec;

use super::{Context, Output};
use crate::admin::{self, Answer, Response, Task};
use codec::{Decoded, Framing};

/// One connection's requests, answered in order.
#[derive(Default)]
pub struct HttpSession {
    task: Option<(Box<dyn Task>, Framing)>,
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
    pub fn receive(&mut self, input: &[u8], context: &mut Context<'_>) -> (usize, Step) {
        if let Some((task, framing)) = self.task.take() {
            return (0, self.pursue(Answer::Later(task), framing, context));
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
                let answer = admin::answer(&request, context.broker);
                (length, self.pursue(answer, framing, context))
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
            Answer::Later(mut task) => match task.advance(context.broker, context.now) {
                Some(response) => response,
                None => {
                    self.task = Some((task, framing));
                    return Step::Working;
                }
            },
        };
        context.confirm();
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
