//! A network without sockets, for tests, fuzzing and the crash simulation. It runs real sessions
//! through the same [`Driver`] and the same turn as the server does.

use std::collections::BTreeMap;

use super::{Driver, Flow, Output, Session};
use crate::broker::{Broker, ConnectionId, Event, EventSink, Network};
use crate::store::Revision;
use crate::time::{Moment, Now};

#[derive(Default)]
pub struct Loopback {
    sockets: BTreeMap<ConnectionId, Socket>,
    opened: u64,
}

pub struct Socket {
    pub driver: Box<Driver<dyn Session>>,
    /// What the client has sent, and the session has not taken yet.
    pub input: Vec<u8>,
    /// What has reached the client.
    pub received: Vec<u8>,
    output: Output,
    flow: Flow,
    is_cut: bool,
    has_ended: bool,
}

impl Socket {
    /// Whether the broker has ended the connection.
    pub fn is_closed(&self) -> bool {
        self.output.closing
    }

    /// What the session has written, and a fence keeps from the client.
    pub fn unreleased(&self) -> &[u8] {
        &self.output.bytes
    }

    /// Lets the session take its input now, as it otherwise does in the next turn.
    pub fn serve(&mut self, broker: &mut Broker, now: Now) {
        let taken;
        (taken, self.flow) = self
            .driver
            .receive(&self.input, broker, &mut self.output, now);
        self.input.drain(..taken);
        self.end_if_over(broker, now);
    }

    fn end_if_over(&mut self, broker: &mut Broker, now: Now) {
        if !self.has_ended && (self.is_cut || self.output.closing) {
            self.has_ended = true;
            self.driver.close(broker, &mut self.output, now);
        }
    }

    /// The client's end goes away without a word.
    pub fn cut(&mut self) {
        self.is_cut = true;
    }
}

impl Loopback {
    pub fn open(&mut self, session: impl Session + 'static) -> ConnectionId {
        self.opened += 1;
        let id = ConnectionId(self.opened);
        let driver = Box::new(Driver::new(id, ([127, 0, 0, 1], 1).into(), session));
        let socket = Socket {
            driver,
            input: Vec::new(),
            received: Vec::new(),
            output: Output::default(),
            flow: Flow::Open,
            is_cut: false,
            has_ended: false,
        };
        self.sockets.insert(id, socket);
        id
    }

    /// A socket that was cut is gone after the next turn.
    pub fn socket(&mut self, id: ConnectionId) -> &mut Socket {
        self.sockets.get_mut(&id).expect("the socket is open")
    }

    /// Whether some connection has work left that needs no more input.
    pub fn is_busy(&self) -> bool {
        self.sockets.values().any(|it| {
            !it.has_ended
                && (it.flow != Flow::Open
                    || it.output.closing
                    || it.driver.session.deadline() == Moment::ORIGIN)
                || it.output.is_fenced()
        })
    }
}

impl EventSink for Loopback {
    fn has_room(&mut self, connection: ConnectionId) -> bool {
        self.sockets
            .get(&connection)
            .is_some_and(|socket| !socket.output.closing && socket.driver.session.has_room())
    }

    fn send(&mut self, connection: ConnectionId, event: Event<'_>, fence: Revision) {
        if let Some(socket) = self
            .sockets
            .get_mut(&connection)
            .filter(|socket| !socket.has_ended)
        {
            socket.driver.on_event(event, fence, &mut socket.output);
        }
    }
}

impl Network for Loopback {
    fn read(&mut self, broker: &mut Broker, now: Now) {
        for socket in self.sockets.values_mut().filter(|socket| !socket.has_ended) {
            if socket.flow != Flow::Throttled || !broker.store().is_congested() {
                socket.serve(broker, now);
            }
            socket.end_if_over(broker, now);
        }
        self.sockets.retain(|_, socket| !socket.is_cut);
    }

    fn write(&mut self, durable: Revision) {
        for Socket {
            output, received, ..
        } in self.sockets.values_mut()
        {
            output.release(durable);
            received.extend(output.released());
            output.consume(output.released().len());
        }
    }
}
