//! A non-blocking socket, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use mio::net::TcpStream;
use rustix::net::sockopt;

/// The most that TLS can yield beyond the bytes just read: the record that they complete.
pub(super) const TLS_SURPLUS: usize = 32 << 10;
/// How much is encrypted ahead of the socket.
const TLS_BACKLOG: usize = 256 << 10;
/// After this much silence the system probes the peer, which finds a dead host even where the
/// protocol has no heartbeats.
const PROBE_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Transport {
    socket: TcpStream,
    tls: Option<Box<rustls::Connection>>,
}

/// What a socket has for us, as far as we know.
#[derive(Debug)]
pub(super) enum Source {
    /// The poll will tell when there is more.
    Drained,
    Readable,
    /// No further event will come, so a short read does not stop the reading.
    HungUp,
    Finished,
    Failed(io::Error),
}

impl Source {
    pub fn may_have_bytes(&self) -> bool {
        matches!(self, Self::Readable | Self::HungUp)
    }
}

/// The outcome of a write.
pub(super) struct Sent {
    pub bytes: usize,
    pub filled_socket: bool,
}

impl Transport {
    pub fn new(socket: TcpStream, tls: Option<rustls::Connection>) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, PROBE_AFTER)?;
        let mut transport = Self { socket, tls: None };
        if let Some(session) = tls {
            transport.start_tls(session);
        }
        Ok(transport)
    }

    pub fn start_tls(&mut self, mut session: rustls::Connection) {
        session.set_buffer_limit(Some(TLS_BACKLOG));
        self.tls = Some(Box::new(session));
    }

    pub fn socket_mut(&mut self) -> &mut TcpStream {
        &mut self.socket
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// The subject of the certificate that the peer has proved to be its own.
    pub fn certificate_subject(&self) -> Option<String> {
        super::tls::subject_of(
            self.tls
                .as_ref()
                .filter(|tls| !tls.is_handshaking())?
                .peer_certificates()?
                .first()?,
        )
    }

    /// Whether TLS has records waiting for the socket.
    pub fn has_backlog(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// Asks the system, for when the poll's news may be stale.
    pub fn has_unread_input(&self) -> bool {
        rustix::io::ioctl_fionread(&self.socket).is_ok_and(|waiting| waiting > 0)
    }

    /// Takes up to `scratch.len()` bytes off the socket, and returns how many they make in `plain`,
    /// which must be [`TLS_SURPLUS`] longer. TLS keeps nothing back but an incomplete record.
    pub fn read(&mut self, source: &mut Source, plain: &mut [u8], scratch: &mut [u8]) -> usize {
        let Some(tls) = &mut self.tls else {
            return fill(&self.socket, source, &mut plain[..scratch.len()]);
        };
        let received = fill(&self.socket, source, scratch);
        let mut records = &scratch[..received];
        let mut filled = 0;
        while !records.is_empty() {
            let outcome = decrypt(tls, &mut records);
            filled += tls.reader().read(&mut plain[filled..]).unwrap_or(0);
            match outcome {
                Ok(state) if state.peer_has_closed() => *source = Source::Finished,
                Ok(_) => continue,
                Err(error) => *source = Source::Failed(error),
            }
            break;
        }
        filled
    }

    pub fn discard_input(&mut self, source: &mut Source, scratch: &mut [u8]) -> usize {
        fill(&self.socket, source, scratch)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<Sent> {
        match &mut self.tls {
            Some(tls) => write_encrypted(tls, &self.socket, bytes),
            None => write_plain(&self.socket, bytes),
        }
    }

    /// Tells the peer that nothing more comes. False if the socket is too full for that yet.
    pub fn finish(&mut self) -> io::Result<bool> {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            if !send_records(tls, &self.socket)? {
                return Ok(false);
            }
        }
        self.socket.shutdown(Shutdown::Write).map(|()| true)
    }
}

/// A short read has emptied the socket, so no second call is spent on hearing "would block".
fn fill(mut socket: &TcpStream, source: &mut Source, buffer: &mut [u8]) -> usize {
    let mut filled = 0;
    while filled < buffer.len() && source.may_have_bytes() {
        match socket.read(&mut buffer[filled..]) {
            Ok(0) => *source = Source::Finished,
            Ok(count) => {
                filled += count;
                if filled < buffer.len() && matches!(source, Source::Readable) {
                    *source = Source::Drained;
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => *source = Source::Drained,
            Err(error) => *source = Source::Failed(error),
        }
    }
    filled
}

fn decrypt(tls: &mut rustls::Connection, records: &mut &[u8]) -> io::Result<rustls::IoState> {
    tls.read_tls(records)?;
    tls.process_new_packets().map_err(|cause| {
        let cause = match cause {
            rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
                "TLS failed: the other side speaks without it".to_owned()
            }
            _ => format!("TLS failed: {cause}"),
        };
        io::Error::new(ErrorKind::InvalidData, cause)
    })
}

fn write_plain(mut socket: &TcpStream, bytes: &[u8]) -> io::Result<Sent> {
    let written = match socket.write(bytes) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
        outcome => outcome?,
    };
    Ok(Sent {
        bytes: written,
        filled_socket: written < bytes.len(),
    })
}

fn write_encrypted(
    tls: &mut rustls::Connection,
    socket: &TcpStream,
    bytes: &[u8],
) -> io::Result<Sent> {
    let mut taken = 0;
    loop {
        // Until the handshake is over, the bytes stay with the caller, who accounts for them.
        if !tls.is_handshaking() {
            taken += tls.writer().write(&bytes[taken..])?;
        }
        let filled_socket = !send_records(tls, socket)?;
        if filled_socket || taken == bytes.len() || tls.is_handshaking() {
            return Ok(Sent {
                bytes: taken,
                filled_socket,
            });
        }
    }
}

/// False if the socket did not take them all.
fn send_records(tls: &mut rustls::Connection, mut socket: &TcpStream) -> io::Result<bool> {
    while tls.wants_write() {
        match tls.write_tls(&mut socket) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            outcome => outcome?,
        };
    }
    Ok(true)
}
