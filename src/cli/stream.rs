//! A blocking connection to a broker, plain or under TLS, for the command line's clients.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use getopts::{Matches, Options};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::{Explain, Failure};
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
    /// Declares `--tls` and `--ca`.
    pub fn declare_options(options: &mut Options) {
        options.optflag("", "tls", "use TLS, trusting the system's certificates");
        options.optopt(
            "",
            "ca",
            "use TLS, trusting only the certificates in this PEM file",
            "FILE",
        );
    }

    pub fn from_options(matches: &Matches) -> Result<Self, Failure> {
        match matches.opt_str("ca") {
            None if !matches.opt_present("tls") => Ok(Self::Plain),
            authority => Self::tls(authority.as_deref().map(Path::new)),
        }
    }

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
        let socket = dial(address).explain(format_args!("cannot connect to {address}"))?;
        match security {
            Security::Plain => Ok(Self::Plain(socket)),
            Security::Tls(config) => {
                shake_hands(socket, address, config).explain(format_args!("TLS with {address}"))
            }
        }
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
