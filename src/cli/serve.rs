//! `restante serve`.

use getopts::{Matches, Options};
use std::io::Write;

use super::{Command, Explain, Failure, parse_option, parse_value, print};
use crate::config::{Config, TlsFiles};
use crate::reactor::descriptors;
use crate::server::Server;
use crate::store::disk::explain_bus_errors;

pub const COMMAND: Command = Command {
    name: "serve",
    summary: "run the broker",
    operands: "",
    description: "\
Runs the broker until SIGINT or SIGTERM; SIGHUP reloads the config file. It needs
no configuration, and flags override the file. Every --listen address speaks
OpenWire, STOMP, AMQP and MQTT, the last three also over WebSocket.

ADDRESS is HOST:PORT, or for TLS ssl://HOST:PORT or https://HOST:PORT. Port 0
takes a free port. The log goes to standard error; RUST_LOG=debug shows more.",
    declare_options,
    run,
};

fn declare_options(options: &mut Options) {
    let listen = "accept clients here; repeatable (default: 127.0.0.1:61616 and 127.0.0.1:61613)";
    let sync = "flush before each confirmation (always, the default), or at an interval (100ms)";
    let anonymous = "listen beyond loopback although no users are defined";
    let certificate = "the PEM certificate chain for TLS addresses";
    options
        .optopt(
            "",
            "data",
            "keep messages here (default: ./restante-data)",
            "DIR",
        )
        .optflag(
            "",
            "memory",
            "keep nothing on disk: a restart loses everything",
        )
        .optmulti("", "listen", listen, "ADDRESS")
        .optopt(
            "",
            "http",
            "serve HTTP here (default: 127.0.0.1:8161)",
            "ADDRESS",
        )
        .optopt("", "sync", sync, "WHEN")
        .optopt("", "config", "read settings from this TOML file", "FILE")
        .optflag("", "check", "only check the configuration, and exit")
        .optflag(
            "",
            "standby",
            "share the store with another broker, and serve whenever that one does not",
        )
        .optopt("", "log-format", "text (the default) or json", "FORMAT")
        .optflag("", "allow-anonymous", anonymous)
        .optopt("", "tls-certificate", certificate, "FILE")
        .optopt(
            "",
            "tls-key",
            "the PEM private key for that certificate",
            "FILE",
        );
}

fn run(matches: &Matches) -> Result<(), Failure> {
    let config = configure(matches)?;
    if matches.opt_present("check") {
        Server::check(&config)?;
        return print("The configuration is valid.\n");
    }
    start_log(matches)?;
    log::info!("restante {} is starting", env!("CARGO_PKG_VERSION"));
    if let Err(cause) = descriptors::raise_limit() {
        log::warn!("cannot raise the limit on open files: {cause}");
    }
    if let Some(directory) = &config.data {
        explain_bus_errors(directory).explain("cannot handle signals")?;
    }
    let matches = matches.clone();
    let reread = move || {
        configure(&matches).map_err(|failure| match failure {
            Failure::Usage(cause) | Failure::Failed(cause) => cause,
            Failure::OutputClosed => String::new(),
        })
    };
    let server = Server::with_config(config, Some(Box::new(reread)))?;
    server.handle_signals().explain("cannot handle signals")?;
    Ok(server.run()?)
}

fn start_log(matches: &Matches) -> Result<(), Failure> {
    // rustls would repeat what the server says of a failed handshake, without a bound on the rate.
    let mut builder = env_logger::Builder::from_env(
        env_logger::Env::default().default_filter_or("info,rustls=off"),
    );
    match matches.opt_str("log-format").as_deref() {
        None | Some("text") => builder.format_target(false).format_timestamp_millis(),
        Some("json") => builder.format(|out, record| {
            let line = serde_json::json!({
                "time": out.timestamp_millis().to_string(),
                "level": record.level().as_str(),
                "target": record.target(),
                "message": record.args().to_string(),
            });
            writeln!(out, "{line}")
        }),
        Some(_) => return Err(usage("--log-format is text or json")),
    };
    builder.init();
    Ok(())
}

fn configure(matches: &Matches) -> Result<Config, Failure> {
    let mut config = match matches.opt_str("config") {
        Some(path) => Config::load(path).map_err(|cause| Failure::Failed(cause.to_string()))?,
        None => Config::default(),
    };
    match (matches.opt_str("data"), matches.opt_present("memory")) {
        (Some(_), true) => return Err(usage("--data and --memory exclude each other")),
        (Some(path), false) if path.is_empty() => return Err(usage("--data is empty")),
        (Some(path), false) => config.data = Some(path.into()),
        (None, true) => config.data = None,
        (None, false) => {}
    }
    if matches.opt_present("listen") {
        let addresses = matches.opt_strs("listen");
        let listeners = addresses.iter().map(|text| parse_value("listen", text));
        config.listen = listeners.collect::<Result<_, _>>()?;
    }
    config.http = parse_option(matches, "http")?.unwrap_or(config.http);
    config.sync = parse_option(matches, "sync")?.unwrap_or(config.sync);
    config.standby |= matches.opt_present("standby");
    config.allow_anonymous |= matches.opt_present("allow-anonymous");
    configure_tls(matches, &mut config)?;
    Ok(config)
}

fn configure_tls(matches: &Matches, config: &mut Config) -> Result<(), Failure> {
    let path = |name| matches.opt_str(name).map(Into::into);
    let is_used = config.http.tls || config.listen.iter().any(|listener| listener.tls);
    match (path("tls-certificate"), path("tls-key")) {
        (None, None) => {}
        (Some(certificate), Some(key)) if is_used => {
            config.tls = Some(TlsFiles {
                certificate,
                key,
                client_ca: config.tls.take().and_then(|tls| tls.client_ca),
            });
        }
        (Some(_), Some(_)) => {
            return Err(usage("no address uses TLS: write one as ssl://HOST:PORT"));
        }
        _ => return Err(usage("--tls-certificate and --tls-key go together")),
    }
    Ok(())
}

fn usage(mistake: &str) -> Failure {
    Failure::Usage(mistake.to_owned())
}
