//! Where connections come from: listening sockets, and connecting to others.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Token};
use rustls::{ClientConnection, ServerConfig, ServerConnection};

use super::transport::{Source, Transport};
use super::{Arrival, Controls, FIRST_LISTENER_TOKEN, Handler, Reactor, SocketId, find};

const ACCEPTS_PER_TURN: usize = 32;
/// Connections that the system may complete before we accept them. It may grant fewer.
const BACKLOG: i32 = 4096;
/// How long a listener rests when the system is out of descriptors or memory.
const REST: Duration = Duration::from_millis(100);

pub(super) struct Listener {
    socket: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    backlog: Backlog,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Backlog {
    Empty,
    Waiting,
    RestingUntil(Instant),
}

impl Listener {
    pub fn note_arrivals(&mut self) {
        if self.backlog == Backlog::Empty {
            self.backlog = Backlog::Waiting;
        }
    }

    pub fn due(&self) -> Option<Instant> {
        match self.backlog {
            Backlog::Empty => None,
            Backlog::Waiting => Some(Instant::now()),
            Backlog::RestingUntil(time) => Some(time),
        }
    }

    fn accept(&mut self, now: Instant) -> Option<(TcpStream, SocketAddr)> {
        match self.backlog {
            Backlog::Empty => return None,
            Backlog::RestingUntil(time) if now < time => return None,
            _ => {}
        }
        let outcome = self.socket.accept();
        self.backlog = match &outcome {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Backlog::Empty,
            Err(error) if error.kind() != ErrorKind::ConnectionAborted => {
                if self.backlog == Backlog::Waiting {
                    log::warn!("cannot accept connections for now: {error}");
                }
                Backlog::RestingUntil(now + REST)
            }
            _ => Backlog::Waiting,
        };
        outcome.ok()
    }
}

impl<T> Reactor<T> {
    /// Binds `address`, and returns it with the port that it got.
    pub fn listen(
        &mut self,
        address: SocketAddr,
        tls: Option<Arc<ServerConfig>>,
    ) -> io::Result<SocketAddr> {
        let mut socket = TcpListener::bind(address)?;
        rustix::net::listen(&socket, BACKLOG)?;
        let bound = socket.local_addr()?;
        let token = Token(FIRST_LISTENER_TOKEN + self.listeners.len());
        let registry = self.poll.registry();
        registry.register(&mut socket, token, Interest::READABLE)?;
        self.listeners.push(Listener {
            socket,
            tls,
            backlog: Backlog::Empty,
        });
        Ok(bound)
    }

    /// The listeners that speak TLS use this from their next connection on.
    pub fn replace_tls(&mut self, config: &Arc<ServerConfig>) {
        self.listeners
            .iter_mut()
            .filter_map(|listener| listener.tls.as_mut())
            .for_each(|tls| *tls = config.clone());
    }

    /// Starts an outgoing connection. Its output waits until it is established; if it cannot be,
    /// it ends like any other.
    pub fn connect(
        &mut self,
        address: SocketAddr,
        tls: Option<ClientConnection>,
        state: T,
        controls: Controls,
    ) -> io::Result<SocketId> {
        let mut transport = Transport::new(TcpStream::connect(address)?, tls.map(Into::into))?;
        self.register(&mut transport)?;
        Ok(self.insert(transport, state, controls))
    }

    /// Turns an outgoing connection to TLS. What it has not written yet waits for the handshake,
    /// and is never written if there is no `session`.
    pub fn start_tls(&mut self, id: SocketId, session: io::Result<ClientConnection>) {
        let Some(connection) = find(&mut self.connections, id) else {
            return;
        };
        match session {
            Ok(session) => connection.transport.start_tls(session.into()),
            Err(cause) => {
                connection.discard_output();
                connection.inbound.source = Source::Failed(cause);
            }
        }
        self.refresh(id);
    }

    pub(super) fn accept(&mut self, handler: &mut impl Handler<T>) {
        for listener in 0..self.listeners.len() {
            for _ in 0..ACCEPTS_PER_TURN {
                let Some((socket, peer)) = self.listeners[listener].accept(self.now) else {
                    break;
                };
                let number = socket.as_raw_fd() as usize;
                let arrival = Arrival {
                    id: self.next_id(),
                    listener,
                    peer,
                    descriptors_above: self.descriptor_limit.saturating_sub(number + 1),
                };
                if let Err(error) = self.admit(socket, &arrival, handler) {
                    log::debug!("cannot set up the connection from {peer}: {error}");
                }
            }
        }
    }

    fn admit(
        &mut self,
        socket: TcpStream,
        arrival: &Arrival,
        handler: &mut impl Handler<T>,
    ) -> io::Result<()> {
        let config = self.listeners[arrival.listener].tls.clone();
        let tls = config.map(ServerConnection::new).transpose();
        let tls = tls.map_err(io::Error::other)?.map(Into::into);
        let mut transport = Transport::new(socket, tls)?;
        self.register(&mut transport)?;
        let mut controls = Controls::default();
        if let Some(state) = handler.admit(arrival, &mut controls) {
            self.insert(transport, state, controls);
        }
        Ok(())
    }
}
