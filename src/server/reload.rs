//! Reloading the configuration: everything is read and checked before anything changes.

use std::fs;
use std::path::PathBuf;

use super::dialer::Dialer;
use super::network::Sockets;
use crate::admin::ReloadRequest;
use crate::broker::Broker;
use crate::broker::operator::{AuditedChange, Job, Operator, Reload, ReloadPlan, Reloaded, Slice};
use crate::budget::Budget;
use crate::config::Config;
use crate::reactor::tls;
use crate::time::Now;

const EFFORT: usize = 1024;

/// Reads the configuration as it is now, with the flags that override it.
pub(crate) type ConfigSource = Box<dyn Fn() -> Result<Config, String> + Send>;

pub(super) struct Reloader {
    source: Option<ConfigSource>,
    /// The contents of the TLS files in use, by which a change is told.
    tls_files: TlsFiles,
    /// The file may have changed while this broker stood by.
    pub has_taken_over: bool,
    running: Option<(Reload, Requester)>,
}

enum Requester {
    Server(AuditedChange),
    Operator(ReloadRequest),
}

impl Reloader {
    pub fn new(config: &Config, source: Option<ConfigSource>) -> Self {
        Self {
            source,
            tls_files: TlsFiles::read(config),
            has_taken_over: false,
            running: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some() || self.has_taken_over
    }

    /// Starts a reload that has been asked for, or goes on with the one under way.
    pub fn step(&mut self, sockets: &mut Sockets, broker: &mut Broker, now: Now) {
        let slice = &mut Slice::new(broker, Budget::of(EFFORT), now);
        if self.running.is_none() {
            let requester = match sockets.services.admin.next_reload_request() {
                Some(request) => Requester::Operator(request),
                None if sockets.reactor.take_reload_request() => {
                    Requester::Server(slice.begin_change(&Operator::default(), "reload", "SIGHUP"))
                }
                None if std::mem::take(&mut self.has_taken_over) && self.source.is_some() => {
                    Requester::Server(slice.begin_change(
                        &Operator::default(),
                        "reload",
                        "take-over",
                    ))
                }
                None => return,
            };
            match self.start(sockets, slice) {
                Ok(reload) => self.running = Some((reload, requester)),
                Err(cause) => requester.tell(Err(cause), slice),
            }
        }
        if let Some((mut reload, requester)) = self.running.take() {
            match reload.advance(slice) {
                Some(outcome) => requester.tell(Ok(outcome), slice),
                None => self.running = Some((reload, requester)),
            }
        }
    }

    fn start(&mut self, sockets: &mut Sockets, slice: &mut Slice<'_>) -> Result<Reload, String> {
        let source = self
            .source
            .as_ref()
            .ok_or("this broker runs inside another program, and has no config file")?;
        let mut plan = ReloadPlan::new(slice.broker(), source()?)?;
        let config = plan.config();
        let tls = config
            .tls
            .as_ref()
            .map(tls::server_config)
            .transpose()
            .map_err(|cause| cause.to_string())?;
        let has_new_links = !config.links().eq(slice.broker().config().links());
        let dialer = Dialer::new(config).map_err(|cause| cause.to_string())?;

        sockets
            .services
            .dialer
            .succeed(dialer, has_new_links, &mut sockets.reactor);
        sockets
            .services
            .admission
            .set_max_clients(config.limits.max_connections);
        sockets
            .reactor
            .set_max_buffered_bytes(config.limits.max_buffered_bytes);
        if let Some(tls) = tls {
            sockets.reactor.replace_tls(&tls);
        }
        let old = std::mem::replace(&mut self.tls_files, TlsFiles::read(config));
        if !self.tls_files.client_ca.contains(&old.client_ca) {
            slice.end_certified_logins();
        }
        if old != self.tls_files {
            plan.outcome.changed.push("certificates".into());
        }
        Ok(slice.reload(plan))
    }
}

impl Requester {
    fn tell(self, outcome: Result<Reloaded, String>, slice: &mut Slice<'_>) {
        match &outcome {
            Ok(Reloaded {
                changed,
                needs_restart,
            }) => log::info!("reloaded: changed {changed:?}, needs a restart {needs_restart:?}"),
            Err(cause) => log::error!("cannot reload, and nothing has changed: {cause}"),
        }
        match self {
            Self::Server(mut change) => {
                outcome
                    .iter()
                    .for_each(|outcome| change.add_to_object(&outcome.changed.join(", ")));
                slice.finish_change(change, outcome.map(|_| None))
            }
            Self::Operator(request) => drop(request.send(outcome)),
        }
    }
}

#[derive(PartialEq)]
struct TlsFiles {
    certificate: String,
    client_ca: String,
}

impl TlsFiles {
    fn read(config: &Config) -> Self {
        let read = |path: Option<&PathBuf>| {
            path.and_then(|path| fs::read_to_string(path).ok())
                .unwrap_or_default()
        };
        let tls = config.tls.as_ref();
        Self {
            certificate: read(tls.map(|tls| &tls.certificate)),
            client_ca: read(tls.and_then(|tls| tls.client_ca.as_ref())),
        }
    }
}
