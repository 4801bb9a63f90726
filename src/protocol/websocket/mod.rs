//! WebSocket, as a session around another. The payloads that arrive are one stream of bytes,
//! however they are cut into messages.

mod frame;
mod handshake;

use self::frame::{BINARY, CLOSE, CONTINUATION, Head, PING, PONG, TEXT};
use self::handshake::Subprotocol;
use super::amqp::AmqpSession;
use super::mqtt::MqttSession;
use super::stomp::StompSession;
use super::{Context, KeepAlive, Output, Session, Step};
use crate::broker::{Event, Refusal, Seen};
use crate::time::Moment;

/// Input is unmasked this much at a time.
const CHUNK_BYTES: usize = 64 << 10;
const NORMAL_CLOSURE: u16 = 1000;
const PROTOCOL_ERROR: u16 = 1002;

#[derive(Default)]
pub struct WebSocketSession {
    /// It is `None` until the handshake is done.
    tunnel: Option<Tunnel>,
}

struct Tunnel {
    inner: Box<dyn Session>,
    subprotocol: Subprotocol,
    /// This is what has been unmasked, and the inner session has taken it as far as `taken`.
    payload: Vec<u8>,
    taken: usize,
    /// The data frame whose payload is arriving.
    arriving: Option<Head>,
}

impl Tunnel {
    fn step(&mut self, input: &[u8], context: &mut Context<'_>) -> Step {
        let (start, was_closing) = (context.output.bytes.len(), context.output.closing);
        let step = self.inner.step(&self.payload[self.taken..], context);
        self.wrap(start, was_closing, context.output);
        if let Step::Consumed(length) = step {
            self.taken += length;
            return Step::Consumed(0);
        }
        self.payload.drain(..std::mem::take(&mut self.taken));
        match self.unwrap(input, context.output) {
            Ok(0) => {
                self.payload.shrink_to(2 * self.payload.len());
                Step::NeedMore
            }
            Ok(length) => Step::Consumed(length),
            Err(cause) => {
                log::debug!("closing {}: {cause}", context.peer);
                close(PROTOCOL_ERROR, cause, context.output);
                Step::Consumed(input.len())
            }
        }
    }

    /// Takes a frame's head, a control frame or a piece of a payload, and returns its length.
    fn unwrap(&mut self, input: &[u8], output: &mut Output) -> Result<usize, &'static str> {
        if let Some(head) = &mut self.arriving {
            let piece = &input[..input
                .len()
                .min(CHUNK_BYTES)
                .min(head.length.try_into().unwrap_or(usize::MAX))];
            head.unmask(piece, &mut self.payload);
            self.arriving.take_if(|head| head.length == 0);
            return Ok(piece.len());
        }
        let Some((mut head, head_length)) = Head::decode(input)? else {
            return Ok(0);
        };
        if matches!(head.opcode, CONTINUATION | TEXT | BINARY) {
            self.arriving = Some(head).filter(|head| head.length > 0);
            return Ok(head_length);
        }
        let Some(masked) = input[head_length..].get(..head.length as usize) else {
            return Ok(0);
        };
        let start = output.bytes.len();
        match head.opcode {
            PING => {
                head.unmask(masked, &mut output.bytes);
                frame::wrap(PONG, &mut output.bytes, start);
            }
            CLOSE => close(NORMAL_CLOSURE, "", output),
            _ => {}
        }
        Ok(head_length + masked.len())
    }

    /// Makes one message of what the inner session has written from `start` on.
    fn wrap(&self, start: usize, was_closing: bool, output: &mut Output) {
        if output.bytes.len() > start {
            // A browser drops the connection at a text message that is not UTF-8.
            let is_text = self.subprotocol == Subprotocol::Stomp
                && str::from_utf8(&output.bytes[start..]).is_ok();
            frame::wrap(
                if is_text { TEXT } else { BINARY },
                &mut output.bytes,
                start,
            );
        }
        if output.closing && !was_closing {
            close(NORMAL_CLOSURE, "", output);
        }
    }
}

fn close(code: u16, reason: &str, output: &mut Output) {
    let start = output.bytes.len();
    output
        .bytes
        .extend(code.to_be_bytes().into_iter().chain(reason.bytes()));
    frame::wrap(CLOSE, &mut output.bytes, start);
    output.closing = true;
}

impl WebSocketSession {
    /// Calls the inner session, and wraps what it writes.
    fn with_inner<T>(
        &mut self,
        context: &mut Context<'_>,
        call: impl FnOnce(&mut dyn Session, &mut Context<'_>) -> T,
    ) -> Option<T> {
        let tunnel = self.tunnel.as_mut()?;
        let (start, was_closing) = (context.output.bytes.len(), context.output.closing);
        let result = call(tunnel.inner.as_mut(), context);
        tunnel.wrap(start, was_closing, context.output);
        Some(result)
    }

    fn inner(&self) -> Option<&dyn Session> {
        self.tunnel.as_ref().map(|tunnel| tunnel.inner.as_ref())
    }
}

impl Session for WebSocketSession {
    fn step(&mut self, input: &[u8], context: &mut Context<'_>) -> Step {
        if let Some(tunnel) = &mut self.tunnel {
            return tunnel.step(input, context);
        }
        let Some((subprotocol, length)) = handshake::answer(input, context) else {
            return Step::NeedMore;
        };
        let config = context.client.config();
        let inner: Box<dyn Session> = match subprotocol {
            Subprotocol::Stomp => Box::new(StompSession::new(config)),
            Subprotocol::Amqp => Box::new(AmqpSession::new(config)),
            Subprotocol::Mqtt => Box::new(MqttSession::new(config)),
        };
        self.tunnel = Some(Tunnel {
            inner,
            subprotocol,
            payload: Vec::new(),
            taken: 0,
            arriving: None,
        });
        Step::Consumed(length)
    }

    fn on_finished(&mut self, outcome: Result<(), Refusal>, context: &mut Context<'_>) {
        self.with_inner(context, |inner, context| {
            inner.on_finished(outcome, context)
        });
    }

    fn on_event(&mut self, event: Event<'_>, output: &mut Output) {
        if let Some(tunnel) = &mut self.tunnel {
            let (start, was_closing) = (output.bytes.len(), output.closing);
            tunnel.inner.on_event(event, output);
            tunnel.wrap(start, was_closing, output);
        }
    }

    fn on_stop(&mut self, output: &mut Output) {
        if let Some(tunnel) = &mut self.tunnel {
            let (start, was_closing) = (output.bytes.len(), output.closing);
            tunnel.inner.on_stop(output);
            tunnel.wrap(start, was_closing, output);
        }
    }

    fn has_room(&self) -> bool {
        self.inner().is_some_and(Session::has_room)
    }

    fn held_input(&self) -> usize {
        self.tunnel
            .as_ref()
            .map_or(0, |tunnel| tunnel.payload.len() + tunnel.inner.held_input())
    }

    fn deadline(&self) -> Moment {
        self.inner().map_or(Moment::NEVER, Session::deadline)
    }

    fn on_timeout(&mut self, context: &mut Context<'_>) {
        self.with_inner(context, |inner, context| inner.on_timeout(context));
    }

    fn on_close(&mut self, context: &mut Context<'_>) -> Seen {
        self.with_inner(context, |inner, context| inner.on_close(context))
            .unwrap_or(Seen::All)
    }

    fn is_logged_in(&self) -> bool {
        self.inner().is_some_and(Session::is_logged_in)
    }

    fn keep_alive(&self) -> KeepAlive {
        let Some(tunnel) = &self.tunnel else {
            return KeepAlive::default();
        };
        let beat: &[u8] = match tunnel.subprotocol {
            Subprotocol::Stomp => b"\x81\x01\n",
            Subprotocol::Amqp | Subprotocol::Mqtt => b"\x82\x08\0\0\0\x08\x02\0\0\0",
        };
        KeepAlive {
            beat,
            ..tunnel.inner.keep_alive()
        }
    }
}
