//! What passes between the reactor and the owner of its connections.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use crate::protocol::{KeepAlive, Output};

/// Names a connection, and is never reused: a serial number above the slab key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SocketId(pub u64);

impl SocketId {
    pub(super) const KEYS: usize = 1 << 24;

    pub(super) fn new(serial: u64, key: usize) -> Self {
        Self(serial * Self::KEYS as u64 + key as u64)
    }

    pub(super) fn key(self) -> usize {
        (self.0 % Self::KEYS as u64) as usize
    }
}

/// The owner's side of the reactor. It is called only from `read` and `end_all`.
pub trait Handler<T> {
    /// `None` closes the socket at once.
    fn admit(&mut self, arrival: &Arrival, controls: &mut Controls) -> Option<T>;

    /// Returns how many bytes it took. The rest is offered again with more behind it, and also
    /// after any pause, when there may be nothing to offer at all.
    fn receive(
        &mut self,
        id: SocketId,
        state: &mut T,
        input: &[u8],
        controls: &mut Controls,
    ) -> usize;

    /// `has_room` had said no for this connection, and is worth asking again.
    fn resume_output(&mut self, id: SocketId, state: &mut T);

    /// Called exactly once for each connection. What it appends is sent if that is still possible.
    fn end(&mut self, id: SocketId, state: T, ending: Ending, output: &mut Output);
}

/// A socket that a listener has accepted.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub id: SocketId,
    /// Listeners are numbered from 0, in the order of their creation.
    pub listener: usize,
    pub peer: SocketAddr,
    /// How many descriptor numbers lie between this socket's and the process's limit. The system
    /// hands out the lowest free number, so refusing below some figure keeps that many free.
    pub descriptors_above: usize,
}

/// The owner's controls over one connection.
#[derive(Debug, Default)]
pub struct Controls {
    pub output: Output,
    pub intake: Intake,
    pub keep_alive: KeepAlive,
    /// The connection ends as [`Ending::Overdue`] at this time.
    pub deadline: Option<Instant>,
    /// `receive` is called at this time, with or without input.
    pub wake_at: Option<Instant>,
    /// The input that the owner has taken and still holds. It counts as the connection's own does.
    pub held_input: usize,
    /// The reactor puts here the subject of the peer's verified certificate, before its first
    /// input.
    pub certificate_subject: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Intake {
    #[default]
    Open,
    /// Nothing is read or offered, and the connection does not time out.
    Paused,
    /// Nothing is read, but `receive` is called in the next turn: the owner has work left.
    Busy,
}

#[derive(Debug)]
pub enum Ending {
    /// The owner set [`Output::closing`].
    Closed,
    /// The peer hung up.
    Left,
    Failed(io::Error),
    /// Nothing arrived for [`KeepAlive::drop_after`].
    Silent,
    /// [`Controls::deadline`] passed.
    Overdue,
    /// It sat on its buffers while memory for buffers was exhausted.
    Stalled,
    Stopping,
}
