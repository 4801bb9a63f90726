//! Wiring: joins the reactor, the protocols and the broker, and turns the loop.

mod admission;
mod conversation;
mod dialer;
mod greeting;
mod switchboard;

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::broker::Broker;
use crate::config::{Config, Listener};
use crate::reactor::{Reactor, StopHandle, tls};
use crate::time::{Moment, SystemClock};
use admission::Admission;
use conversation::Conversation;
use dialer::Dialer;
use switchboard::Switchboard;

/// How long a stopping broker waits for clients to take their last bytes and hang up.
const FAREWELL: Duration = Duration::from_millis(500);

/// A broker whose ports are bound, ready to [`run`](Self::run) on any thread.
pub struct Server {
    config: Config,
    reactor: Reactor<Conversation>,
    admission: Admission,
    dialer: Dialer,
    client_addresses: Vec<SocketAddr>,
    http_address: SocketAddr,
}

impl Server {
    /// Binds the ports that `config` names. It is the text of a configuration file, with the same
    /// defaults; relative paths start at the working directory.
    ///
    /// Clients can connect from here on, and are answered once the broker runs.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] for a mistake in `config`. Otherwise a port cannot be bound, or
    /// a TLS file cannot be used.
    pub fn bind(config: &str) -> io::Result<Self> {
        Self::with_config(Config::parse(config).map_err(invalid)?)
    }

    /// Where OpenWire and STOMP clients connect, in the order of `listen`.
    pub fn client_addresses(&self) -> &[SocketAddr] {
        &self.client_addresses
    }

    /// Where HTTP is served.
    pub fn http_address(&self) -> SocketAddr {
        self.http_address
    }

    /// A handle that makes [`run`](Self::run) return, even if it is used before that is called.
    pub fn stop_handle(&self) -> StopHandle {
        self.reactor.stop_handle()
    }

    /// Recovers the store, then serves on the calling thread until it is stopped.
    ///
    /// # Errors
    ///
    /// The store could not be opened, or a write or flush failed. Nothing has been confirmed to a
    /// client that was not stored.
    pub fn run(self) -> io::Result<()> {
        let clock = SystemClock::start();
        let broker = Broker::open(&self.config, clock.now())?;
        for address in &self.client_addresses {
            log::info!("listening for clients on {address}");
        }
        log::info!("listening for HTTP on {}", self.http_address);
        log::info!("ready");
        let mut reactor = self.reactor;
        let mut board = Switchboard::new(broker, self.config, self.admission, self.dialer, clock);
        while !reactor.is_asked_to_stop() {
            turn(&mut reactor, &mut board)?;
        }
        stop(reactor, board)
    }

    pub(crate) fn with_config(config: Config) -> io::Result<Self> {
        config.check().map_err(invalid)?;
        let admission = Admission::new(&config)?;
        let files = config.tls.as_ref();
        let tls = files.map(|files| tls::server_config(&files.certificate, &files.key));
        let tls = tls.transpose()?;
        let mut reactor = Reactor::new(config.limits.max_buffered_bytes, config.busy_poll)?;
        let mut listen = |listener: &Listener| {
            let address = listener.address;
            let bound = reactor.listen(address, tls.clone().filter(|_| listener.tls));
            bound.map_err(|cause| {
                io::Error::new(cause.kind(), format!("cannot listen on {address}: {cause}"))
            })
        };
        Ok(Self {
            client_addresses: (config.listen.iter().map(&mut listen)).collect::<Result<_, _>>()?,
            http_address: listen(&config.http)?,
            dialer: Dialer::new(&config)?,
            config,
            reactor,
            admission,
        })
    }

    pub(crate) fn stop_on_signals(&self) -> io::Result<()> {
        self.reactor.stop_on_signals()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Server"))
            .field("client_addresses", &self.client_addresses)
            .field("http_address", &self.http_address)
            .finish_non_exhaustive()
    }
}

/// One turn of the loop. An error leaves held output unwritten for good.
fn turn(reactor: &mut Reactor<Conversation>, board: &mut Switchboard) -> io::Result<()> {
    let deadline = board.broker.deadline();
    let for_broker = (deadline != Moment::NEVER).then(|| deadline.since(board.clock.now().mono));
    let for_links = board.dialer.patience(reactor);
    reactor.poll(for_broker.into_iter().chain(for_links).min())?;
    let start = Instant::now();
    board.now = board.clock.now();

    // Read, decode, apply, append.
    reactor.read(board);
    board.dialer.run(reactor, &mut board.broker, board.now);
    board.broker.dispatch(reactor, board.now)?;

    // What needs no flush goes first. The rest shares one.
    reactor.write();
    if reactor.holds_output() || board.broker.wants_flush(board.now) {
        let start = Instant::now();
        if reactor.expects_company(start) {
            std::thread::yield_now();
            return Ok(());
        }
        board.broker.flush()?;
        board.desk.note_flush(start.elapsed());
        reactor.write_held();
    }

    board.broker.upkeep(board.now)?;
    board.desk.note_turn(start.elapsed());
    Ok(())
}

fn stop(mut reactor: Reactor<Conversation>, mut board: Switchboard) -> io::Result<()> {
    log::info!("stopping");
    reactor.end_all(&mut board);
    board.broker.close()?;
    reactor.drain(FAREWELL)?;
    log::info!("stopped");
    Ok(())
}

fn invalid(cause: impl fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, cause.to_string())
}
