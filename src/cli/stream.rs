//! A blocking connection to a broker, plain or under TLS, for the command line's clients.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::Failure;
use crate::reactor::tls;

/// For the TCP connection, and for each read of the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether a client uses TLS, and whom it trusts.
#[derive(Clone)]
pub enum Security {
    Plain,
    Tls(Arc<ClientConfig>),
}

impl Security {
    /// Trusts the certificates in `authority`, or else the system's.
    pub fn tls(authority: Option<&Path>) -> Result<Self, Failure> {
        Ok(Self::Tls(tls::client_config(authority)?))
    }
}

pub enum ClientStream {
    Plain(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

impl ClientStream {
    /// Connects to `HOST:PORT` and completes any handshake. The stream has no timeouts set.
    pub fn connect(address: &str, security: &Security) -> Result<Self, Failure> {
        let socket = dial(address).map_err(|cause| {
            Failure::Failed(format!(
                "cannot connect to {address}: {cause}\nStart a broker there, or name another with --url."
            ))
        })?;
        let Security::Tls(config) = security else {
            return Ok(Self::Plain(socket));
        };
        shake_hands(socket, address, config).map_err(|cause| {
            let advice = handshake_advice(&cause);
            Failure::Failed(format!("TLS with {address}: {cause}{advice}"))
        })
    }

    /// For timeouts, polling and shutting down; bytes go through the stream itself.
    pub fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => &stream.sock,
        }
    }
}

/// Tries each of the host's addresses in turn.
fn dial(address: &str) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the host has no address"));
    for candidate in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT));
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

fn shake_hands(
    mut socket: TcpStream,
    address: &str,
    config: &Arc<ClientConfig>,
) -> io::Result<ClientStream> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let host = host.trim_matches(['[', ']']).to_owned();
    let name = ServerName::try_from(host).map_err(io::Error::other)?;
    let mut session = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
    socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    while session.is_handshaking() {
        session.complete_io(&mut socket)?;
    }
    socket.set_read_timeout(None)?;
    let stream = StreamOwned::new(session, socket);
    Ok(ClientStream::Tls(Box::new(stream)))
}

fn handshake_advice(cause: &io::Error) -> &'static str {
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(_)) => "\nThat port does not seem to speak TLS.",
        Some(rustls::Error::InvalidCertificate(_)) => {
            "\nThe certificate has to name the URL's host, and be trusted by the system or by --ca."
        }
        _ => "",
    }
}

impl Read for ClientStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }
}

impl Write for ClientStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write(bytes),
            Self::Tls(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.flush(),
            Self::Tls(stream) => stream.flush(),
        }
    }
}
