//! `restante subscribe`: prints messages, and acknowledges each only once it is written out.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use getopts::{Matches, Options};

use super::client::{self, Client};
use super::printer::{Format, Printer};
use super::terminal::Escaped;
use super::{Command, Failure, counted, parse_option};
use crate::protocol::stomp::frame::Frame;

pub const COMMAND: Command = Command {
    name: "subscribe",
    summary: "print the messages of a topic or a queue",
    operands: "DESTINATION",
    description: "\
Prints each message's body and a line feed, and acknowledges the message once it is
written out. Runs until it is interrupted, or until --count or --idle ends it.

DESTINATION is a topic's name, which may have wildcards, or /queue/NAME.

With --durable, the broker keeps what is published while you are away. Returning with
another destination or selector is refused, unless you give --reset.

Examples:
    restante subscribe 'orders.>' --json
    restante subscribe orders --durable billing --register
    restante subscribe orders --durable billing --idle 1sec
    restante subscribe --durable billing --delete",
    declare_options,
    run,
};

const PREFETCH: u64 = 1000;
/// How long an ack may be held back so that the broker sends no more than `--count`.
const MAX_ACK_DELAY: Duration = Duration::from_millis(250);
const DURABLE_NAME: &str = "activemq.subscriptionName";

/// Each option on the left needs `--durable`, and makes no sense with those on its right.
const DURABLE_OPTIONS: [(&str, &[&str]); 4] = [
    ("reset", &["delete"]),
    ("client-id", &[]),
    ("register", &["count", "idle", "json"]),
    ("delete", &["count", "idle", "json", "selector", "register"]),
];

fn declare_options(options: &mut Options) {
    let durable = "create or resume the durable subscription of this name";
    options.optopt("d", "durable", durable, "NAME");
    let client_id = "the durable's client ID (default: its name)";
    options.optopt("", "client-id", client_id, "ID");
    let selector = "take only messages that match, such as \"region = 'eu'\"";
    options.optopt("s", "selector", selector, "SELECTOR");
    options.optflag(
        "",
        "json",
        "print each message as a line of JSON, with its headers",
    );
    options.optopt("n", "count", "stop after this many messages", "N");
    let idle = "stop when no message has come for this long, such as 1sec";
    options.optopt("", "idle", idle, "DURATION");
    options.optflag(
        "",
        "register",
        "only create the durable, and take no message",
    );
    options.optflag(
        "",
        "reset",
        "start the durable afresh if its destination or selector differs",
    );
    options.optflag("", "delete", "delete the durable and what waits for it");
    client::declare_options(options);
}

fn run(matches: &Matches) -> Result<(), Failure> {
    check_usage(matches)?;
    let durable = matches.opt_str("durable");
    let client_id = matches.opt_str("client-id").or(durable.clone());
    let connect = || Client::connect(matches, client_id.as_deref());
    if matches.opt_present("delete") {
        let mut client = connect()?;
        client
            .frame("UNSUBSCRIBE")
            .header("id", "1")
            .optional(DURABLE_NAME, durable.as_deref())
            .header("receipt", "deleted")
            .finish(b"");
        return client.disconnect();
    }
    let destination = client::destination_header(matches.free.first())?;
    let mut subscriber = Subscriber::from_options(matches)?;
    let mut client = connect()?;
    let keeps_definition = durable.is_some() && !matches.opt_present("reset");
    if keeps_definition && !client.is_restante {
        let cause = "this broker discards a durable's backlog if its destination or selector differs, and cannot be asked first: check them, and give --reset";
        return Err(Failure::Failed(cause.into()));
    }
    client
        .frame("SUBSCRIBE")
        .header("id", "1")
        .header("destination", &destination)
        .header("ack", "client")
        .number("activemq.prefetchSize", subscriber.prefetch())
        .optional(DURABLE_NAME, durable.as_deref())
        .optional("selector", matches.opt_str("selector").as_deref())
        .optional("keep-definition", keeps_definition.then_some("true"))
        .header("receipt", "subscribed")
        .finish(b"");
    if matches.opt_present("register") {
        // Both frames leave together, so no waiting message is dispatched in between.
        return client.disconnect();
    }
    let outcome = subscriber.print_messages(&mut client);
    subscriber.acknowledge_through(subscriber.written, &mut client);
    let leaving = match outcome {
        Err(Failure::Failed(_)) => client.flush(),
        _ => client.disconnect(),
    };
    outcome.and(leaving)
}

fn check_usage(matches: &Matches) -> Result<(), Failure> {
    let mistake = |text: String| Err(Failure::Usage(text));
    if let Some(extra) = matches.free.get(1) {
        return mistake(format!("unexpected argument {extra:?}"));
    }
    let is_given = |option: &str| matches.opt_present(option);
    for (option, excluded) in DURABLE_OPTIONS.into_iter().filter(|rule| is_given(rule.0)) {
        if !is_given("durable") {
            return mistake(format!("--{option} needs --durable NAME"));
        }
        if let Some(other) = excluded.iter().find(|other| is_given(other)) {
            return mistake(format!("--{option} does not go with --{other}"));
        }
    }
    Ok(())
}

struct Subscriber {
    printer: Printer,
    count: u64,
    max_idle: Duration,
    /// `None` until the subscription is confirmed.
    idle_since: Option<Instant>,
    /// How many messages were given to the printer, written out, and acknowledged.
    taken: u64,
    written: u64,
    acknowledged: u64,
    /// For each message taken and not acknowledged, its `ack` header and when it came.
    unacknowledged: VecDeque<(String, Instant)>,
}

impl Subscriber {
    fn from_options(matches: &Matches) -> Result<Self, Failure> {
        let format = match matches.opt_present("json") {
            true => Format::Json,
            false => Format::Body,
        };
        let count = parse_option(matches, "count")
            .map_err(|_| Failure::Usage("--count is a whole number above 0".into()))?;
        Ok(Self {
            printer: Printer::new(format),
            count: count.map_or(u64::MAX, NonZeroU64::get),
            max_idle: client::duration_option(matches, "idle")?.unwrap_or(Duration::MAX),
            idle_since: None,
            taken: 0,
            written: 0,
            acknowledged: 0,
            unacknowledged: VecDeque::new(),
        })
    }

    fn prefetch(&self) -> u64 {
        self.count.min(PREFETCH)
    }

    fn print_messages(&mut self, client: &mut Client) -> Result<(), Failure> {
        loop {
            client.flush()?;
            let patience = self.idle_time_left().min(self.ack_time_left());
            let gets_every_body = client.is_restante;
            let received = client.receive(patience, |frame| self.take(frame, gets_every_body));
            self.printer.flush()?;
            if self.written < self.taken || client.is_inside_frame() {
                self.idle_since = Some(Instant::now());
            }
            self.written = self.taken;
            received?;
            if self.written == self.count || self.idle_time_left().is_zero() {
                return Ok(());
            }
            // Each ack lets the broker send one more message, and one that is sent beyond the
            // count would be flagged redelivered for its next reader. So the last acks wait.
            let last = match self.ack_time_left() {
                Duration::ZERO => self.written,
                _ => self.written.min(self.count - self.prefetch()),
            };
            self.acknowledge_through(last, client);
        }
    }

    fn idle_time_left(&self) -> Duration {
        let idle = self.idle_since.map(|since| since.elapsed());
        idle.map_or(Duration::MAX, |idle| self.max_idle.saturating_sub(idle))
    }

    fn ack_time_left(&self) -> Duration {
        let waited = self
            .unacknowledged
            .front()
            .map(|(_, since)| since.elapsed());
        waited.map_or(Duration::MAX, |waited| MAX_ACK_DELAY.saturating_sub(waited))
    }

    fn take(&mut self, frame: &Frame<'_>, gets_every_body: bool) -> Result<(), Failure> {
        match frame.command {
            "ERROR" => return Err(client::refused(frame)),
            "RECEIPT" => {
                self.idle_since = Some(Instant::now());
                if io::stderr().is_terminal() {
                    note("subscribed");
                }
            }
            "MESSAGE" if self.taken < self.count => {
                check_printable(frame, gets_every_body)?;
                if let Some(missed) = frame.header("RestanteMissed") {
                    let missed = counted(missed, "message");
                    note(&format!(
                        "missed {missed}: expired, dropped, purged or lost"
                    ));
                }
                self.printer.add(frame)?;
                self.taken += 1;
                let ack = frame.header("ack").unwrap_or_default().to_owned();
                self.unacknowledged.push_back((ack, Instant::now()));
            }
            _ => {}
        }
        Ok(())
    }

    /// One ACK covers every message up to number `last`.
    fn acknowledge_through(&mut self, last: u64, client: &mut Client) {
        let newly = last.saturating_sub(self.acknowledged);
        self.acknowledged += newly;
        if let Some((ack, _)) = self.unacknowledged.drain(..newly as usize).next_back() {
            client.frame("ACK").header("id", &ack).finish(b"");
        }
    }
}

/// ActiveMQ sends a map, a stream or an object as an empty body, and does not say so.
fn check_printable(message: &Frame<'_>, gets_every_body: bool) -> Result<(), Failure> {
    let may_be_withheld =
        !gets_every_body && message.body.is_empty() && message.header("content-length").is_none();
    let withheld = may_be_withheld
        .then_some("the broker has sent no body, as it does for a map, a stream or an object");
    let Some(cause) = message.header("transformation-error").or(withheld) else {
        return Ok(());
    };
    let id = message.header("message-id").unwrap_or_default();
    Err(Failure::Failed(format!(
        "cannot print message {id}, which stays unacknowledged: {cause}"
    )))
}

fn note(text: &str) {
    // A note that cannot be shown is no reason to stop.
    let _ = writeln!(io::stderr(), "restante subscribe: {}", Escaped::line(text));
}
