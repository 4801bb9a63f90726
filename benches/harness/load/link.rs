//! A non-blocking connection with its two buffers, plain or under TLS.

use std::io::{self, ErrorKind, Read, Write};

use mio::net::TcpStream;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustls::ClientConnection;

use super::PATIENCE;
use super::dialect::Endpoint;
use crate::Result;

/// One read takes no more than about this, so that a busy connection delays the others little.
const READ_BYTES: usize = 256 << 10;

pub struct Link {
    pub socket: TcpStream,
    /// The reader removes what it has dealt with.
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    /// How much of `output` is sent.
    written: usize,
    tls: Option<Box<Tls>>,
}

struct Tls {
    session: ClientConnection,
    ciphertext: Vec<u8>,
}

#[derive(PartialEq, Eq)]
pub enum Socket {
    Drained,
    MayHoldMore,
}

impl Link {
    pub fn open(endpoint: &Endpoint) -> Result<Self> {
        let mut socket = std::net::TcpStream::connect_timeout(&endpoint.address, PATIENCE)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        endpoint.dialect.hear_greeting(&mut socket)?;
        let mut tls = None;
        if let Some(config) = &endpoint.tls {
            let mut session = ClientConnection::new(config.clone(), endpoint.address.ip().into())?;
            session.set_buffer_limit(None);
            session.complete_io(&mut socket)?;
            let ciphertext = Vec::new();
            tls = Some(Box::new(Tls {
                session,
                ciphertext,
            }));
        }
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket: TcpStream::from_std(socket),
            input: Vec::new(),
            output: Vec::new(),
            written: 0,
            tls,
        })
    }

    /// Makes one system call.
    pub fn read(&mut self) -> Result<Socket> {
        let Some(tls) = &mut self.tls else {
            return read_into(&self.socket, &mut self.input);
        };
        tls.ciphertext.clear();
        let state = read_into(&self.socket, &mut tls.ciphertext)?;
        let mut rest = tls.ciphertext.as_slice();
        while !rest.is_empty() {
            tls.session.read_tls(&mut rest)?;
            if tls.session.process_new_packets()?.peer_has_closed() {
                return Err(CLOSED.into());
            }
            unless_blocked(tls.session.reader().read_to_end(&mut self.input))?;
        }
        Ok(state)
    }

    /// Sends as much of the output as the socket takes.
    pub fn write(&mut self) -> Result<()> {
        if let Some(tls) = &mut self.tls {
            tls.session.writer().write_all(&self.output)?;
            self.output.clear();
            while tls.session.wants_write()
                && unless_blocked(tls.session.write_tls(&mut self.socket))? > 0
            {}
        } else if !self.output.is_empty() {
            self.written += unless_blocked(self.socket.write(&self.output[self.written..]))?;
            if self.written > self.output.len() / 2 {
                self.output.drain(..std::mem::take(&mut self.written));
            }
        }
        Ok(())
    }
}

const CLOSED: &str = "the broker closed a connection";

fn read_into(socket: &TcpStream, buffer: &mut Vec<u8>) -> Result<Socket> {
    if buffer.capacity() - buffer.len() < READ_BYTES / 2 {
        buffer.reserve_exact(READ_BYTES);
    }
    match rustix::io::read(socket, spare_capacity(buffer)) {
        Ok(0) => Err(CLOSED.into()),
        Ok(_) if buffer.len() == buffer.capacity() => Ok(Socket::MayHoldMore),
        Ok(_) | Err(Errno::AGAIN) => Ok(Socket::Drained),
        Err(cause) => Err(format!("{CLOSED}: {cause}").into()),
    }
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<usize> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::WouldBlock => Ok(0),
        outcome => outcome,
    }
}
