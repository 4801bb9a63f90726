//! HTTP/1.1 between a client and `admin`. It knows no routes.

mod chunked;
mod codec;

use super::Output;
use crate::admin::{AdminService, Answer, Caller, Request, Response, Task};
use crate::broker::Broker;
use crate::time::Now;
use codec::{Decoded, Decoder, Framing};

/// One connection's requests, answered in order.
pub struct HttpSession {
    caller: Caller,
    decoder: Decoder,
    task: Option<(Task, Framing)>,
}

/// How far one call of [`HttpSession::receive`] got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HttpStep {
    NeedsInput,
    /// It wants a call in the next turn, with or without new input.
    Working,
    Responded,
}

impl HttpSession {
    pub fn new(caller: Caller) -> Self {
        Self {
            caller,
            decoder: Decoder::default(),
            task: None,
        }
    }

    /// Handles at most one request, or one slice of one, and returns how many bytes it took.
    pub fn receive(
        &mut self,
        input: &[u8],
        admin: &mut AdminService,
        broker: &mut Broker,
        output: &mut Output,
        now: Now,
    ) -> (usize, HttpStep) {
        let (answer, framing, length) = match self.task.take() {
            Some((task, framing)) => (admin.resume(task, broker, now), framing, 0),
            None if broker.is_checking_password(self.caller.connection) => {
                return (0, HttpStep::Working);
            }
            None => match self.decoder.decode(input) {
                Ok(Decoded::Request {
                    request,
                    framing,
                    length,
                }) => (
                    admin.answer(&request, &self.caller, broker, now),
                    framing,
                    length,
                ),
                Ok(Decoded::Incomplete) => return (0, HttpStep::NeedsInput),
                Ok(Decoded::AwaitsConsent) => {
                    codec::encode_consent(&mut output.bytes);
                    return (0, HttpStep::NeedsInput);
                }
                Err(refusal) => {
                    refuse(&refusal, output, now);
                    return (input.len(), HttpStep::Responded);
                }
            },
        };
        let step = match answer {
            Answer::NotYet => return (0, HttpStep::Working),
            Answer::Later(task) => {
                self.task = Some((task, framing));
                HttpStep::Working
            }
            Answer::Ready(response) => {
                let start = output.bytes.len();
                codec::encode(&response, framing, now.wall, &mut output.bytes);
                if !framing.is_read_only {
                    output.fence(start, broker.request_fence());
                }
                output.closing |= framing.closes;
                HttpStep::Responded
            }
        };
        self.decoder = Decoder::default();
        (length, step)
    }
}

/// Sends `response` and closes the connection.
pub fn refuse(response: &Response, output: &mut Output, now: Now) {
    codec::encode(response, Framing::LAST, now.wall, &mut output.bytes);
    output.closing = true;
}

/// Answers the first request, once it is whole, and closes the connection.
pub fn answer_once(
    input: &[u8],
    output: &mut Output,
    now: Now,
    answer: impl FnOnce(&Request<'_>) -> Response,
) {
    match Decoder::default().decode(input) {
        Ok(Decoded::Request {
            request, framing, ..
        }) => {
            codec::encode(
                &answer(&request),
                Framing {
                    closes: true,
                    ..framing
                },
                now.wall,
                &mut output.bytes,
            );
            output.closing = true;
        }
        Ok(Decoded::Incomplete | Decoded::AwaitsConsent) => {}
        Err(refusal) => refuse(&refusal, output, now),
    }
}
