//! Wiring: joins the reactor, the protocols and the broker, and turns the loop.

mod admission;
mod connection;
mod dialer;
mod greeting;
mod handler;
mod network;
mod reload;
mod standby;

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::admin::AdminService;
use crate::auth::Users;
use crate::broker::{Broker, Warnings};
use crate::config::{Config, Listener};
use crate::reactor::{Reactor, StopHandle, tls};
use crate::time::{Moment, SystemClock};
use admission::Admission;
use connection::ConnectionState;
use dialer::Dialer;
use handler::{ConnectionHandler, Services};
use network::Sockets;
use reload::{ConfigSource, Reloader};
use rustls::ServerConfig;

/// How long a stopping broker waits for clients to take their last bytes and hang up.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);

/// A broker whose ports are bound, ready to [`run`](Self::run) on any thread.
pub struct Server {
    config: Config,
    reactor: Reactor<ConnectionState>,
    admission: Admission,
    dialer: Dialer,
    reloader: Reloader,
    tls: Option<Arc<ServerConfig>>,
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
        Self::with_config(Config::parse(config).map_err(invalid)?, None)
    }

    /// Where clients connect, in the order of `listen`. A standby binds these only when it takes
    /// over.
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
    pub fn run(mut self) -> io::Result<()> {
        let clock = SystemClock::start();
        let mut broker = if self.config.standby {
            log::info!("listening for HTTP on {}", self.http_address);
            let Some(broker) =
                standby::take_over(&self.config, &mut self.reactor, &mut self.admission, clock)?
            else {
                return Ok(());
            };
            self.listen_for_clients()?;
            self.reloader.has_taken_over = true;
            broker
        } else {
            Broker::open(&self.config, clock.now())?
        };
        for address in &self.client_addresses {
            log::info!("listening for clients on {address}");
        }
        log::info!("listening for HTTP on {}", self.http_address);
        log::info!("ready");
        if let Some(notifier) = broker.store().flush_notifier() {
            self.reactor.wake_on(notifier)?;
        }
        let services = Services {
            clock,
            admin: AdminService::new(clock.now().wall),
            dialer: self.dialer,
            admission: self.admission,
            throttled: Vec::new(),
            warnings: Warnings::default(),
        };
        let mut sockets = Sockets::new(self.reactor, services);
        while !sockets.reactor.is_asked_to_stop() {
            turn(&mut sockets, &mut broker, &mut self.reloader)?;
        }
        stop(sockets, broker)
    }

    /// Checks all that a start would, apart from the ports and the store.
    pub(crate) fn check(config: &Config) -> io::Result<()> {
        config.check().map_err(invalid)?;
        Users::new(&config.users).map_err(invalid)?;
        config.tls.as_ref().map(tls::server_config).transpose()?;
        Dialer::new(config).map(drop)
    }

    pub(crate) fn with_config(config: Config, source: Option<ConfigSource>) -> io::Result<Self> {
        Self::check(&config)?;
        let mut server = Self {
            admission: Admission::new(&config)?,
            tls: config.tls.as_ref().map(tls::server_config).transpose()?,
            reactor: Reactor::new(config.limits.max_buffered_bytes, config.busy_poll)?,
            dialer: Dialer::new(&config)?,
            reloader: Reloader::new(&config, source),
            client_addresses: Vec::new(),
            http_address: config.http.address,
            config,
        };
        server.http_address = server.listen(server.config.http)?;
        if !server.config.standby {
            server.listen_for_clients()?;
        }
        Ok(server)
    }

    fn listen_for_clients(&mut self) -> io::Result<()> {
        self.client_addresses = self
            .config
            .listen
            .clone()
            .into_iter()
            .map(|listener| self.listen(listener))
            .collect::<Result<_, _>>()?;
        Ok(())
    }

    fn listen(&mut self, Listener { address, tls }: Listener) -> io::Result<SocketAddr> {
        let bound = self
            .reactor
            .listen(address, self.tls.clone().filter(|_| tls));
        bound.map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot listen on {address}: {cause}"))
        })
    }

    pub(crate) fn handle_signals(&self) -> io::Result<()> {
        self.reactor.handle_signals()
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

/// Waits for something to do, and does one turn. An error leaves fenced output unwritten for good.
fn turn(sockets: &mut Sockets, broker: &mut Broker, reloader: &mut Reloader) -> io::Result<()> {
    let clock = sockets.services.clock;
    let deadline = if sockets.can_resume_throttled(broker) || reloader.is_running() {
        Moment::ORIGIN
    } else {
        broker
            .deadline()
            .min(sockets.services.admin.deadline(broker))
    };
    let for_broker = clock
        .instant_of(deadline)
        .map(|due| due.saturating_duration_since(Instant::now()));
    let timeout = for_broker
        .into_iter()
        .chain(sockets.services.dialer.timeout(broker))
        .min();
    if broker.store().is_flushing() && sockets.reactor.is_busy(timeout) {
        // The kernel's worker that does the flush needs this very core.
        std::thread::yield_now();
    }
    sockets.reactor.poll(timeout)?;
    let now = clock.now();
    reloader.step(sockets, broker, now);
    broker.turn(sockets, now)?;
    sockets.services.admin.keep_history(broker, now);
    sockets.services.admin.note_turn(
        clock
            .instant_of(now.mono)
            .map_or(Duration::ZERO, |start| start.elapsed()),
    );
    Ok(())
}

fn stop(mut sockets: Sockets, mut broker: Broker) -> io::Result<()> {
    log::info!("stopping");
    let now = sockets.services.clock.now();
    sockets.reactor.end_all(&mut ConnectionHandler {
        services: &mut sockets.services,
        broker: &mut broker,
        now,
    });
    broker.close()?;
    sockets.reactor.drain(SHUTDOWN_GRACE)?;
    log::info!("stopped");
    Ok(())
}

fn invalid(cause: impl fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, cause.to_string())
}
