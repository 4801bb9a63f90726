//! `restante publish`: sends arguments or lines as messages, many at a time, each one confirmed.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::time::{Duration, SystemTime};

use getopts::{Matches, Options};
use memchr::memchr;

use super::client::{self, Client};
use super::{Command, Explain, Failure, parse_option};
use crate::config::Limits;
use crate::message::MAX_PRIORITY;
use crate::protocol::stomp::frame::{Frame, FrameWriter};

pub const COMMAND: Command = Command {
    name: "publish",
    summary: "send messages to a topic or a queue",
    operands: "DESTINATION [MESSAGE...]",
    description: "\
Sends each MESSAGE or, if there is none, each line of standard input. Messages are
persistent, and the exit code is 0 only once the broker has confirmed them all.

DESTINATION is a topic's name, or /queue/NAME. Put -- before a MESSAGE that starts
with a dash.

Examples:
    restante publish orders 'first order' 'second order'
    restante publish /queue/jobs --header region=eu --ttl 10min < jobs.txt",
    declare_options,
    run,
};

/// The answers to this many fit the socket's buffers, so the broker never waits for us to read.
const MAX_UNANSWERED: u64 = 1024;
const WRITE_BYTES: usize = 64 * 1024;
const INPUT_BUFFER_BYTES: usize = 1024 * 1024;
const OWN_HEADERS: [&str; 4] = ["destination", "receipt", "transaction", "content-length"];

fn declare_options(options: &mut Options) {
    let header = "set a header or a property; can be repeated";
    options.optmulti("H", "header", header, "NAME=VALUE");
    let ttl = "let each message expire after this long, such as 30sec";
    options.optopt("", "ttl", ttl, "DURATION");
    options.optopt("", "priority", "from 0 to 9 (default: 4)", "N");
    let non_persistent = "confirm without waiting for the disk; a crash may lose the messages";
    options.optflag("", "non-persistent", non_persistent);
    client::declare_options(options);
}

fn run(matches: &Matches) -> Result<(), Failure> {
    let mut publisher = Publisher {
        envelope: Envelope::from_options(matches)?,
        client: Client::connect(matches, None)?,
        tally: Tally::default(),
    };
    let sending = match &matches.free[1..] {
        [] => publisher.send_lines(),
        bodies => bodies
            .iter()
            .try_for_each(|body| publisher.send(body.as_bytes())),
    };
    // Also after a failure, so that the count of confirmed messages is exact.
    let finishing = publisher.wait_until_unanswered(0);
    let Tally {
        sent, confirmed, ..
    } = publisher.tally;
    match sending.and(finishing) {
        Err(Failure::Failed(cause)) => Err(Failure::Failed(format!(
            "{cause}\nMessages confirmed: {confirmed} of the {sent} sent"
        ))),
        outcome => {
            // Every message is safe, whatever becomes of the goodbye.
            let _ = publisher.client.disconnect();
            outcome
        }
    }
}

/// The headers that every message gets.
struct Envelope {
    headers: Vec<(String, String)>,
    time_to_live: Option<Duration>,
}

impl Envelope {
    fn from_options(matches: &Matches) -> Result<Self, Failure> {
        let destination = client::destination_header(matches.free.first())?;
        let mut headers = vec![("destination".to_owned(), destination)];
        for header in matches.opt_strs("header") {
            headers.push(parse_header(&header)?);
        }
        match parse_option::<u8>(matches, "priority") {
            Ok(None) => {}
            Ok(Some(priority @ ..=MAX_PRIORITY)) => {
                headers.push(("priority".into(), priority.to_string()));
            }
            _ => return Err(Failure::Usage("--priority is from 0 to 9".into())),
        }
        if !matches.opt_present("non-persistent") {
            headers.push(("persistent".into(), "true".into()));
        }
        let time_to_live = client::duration_option(matches, "ttl")?;
        Ok(Self {
            headers,
            time_to_live: time_to_live.filter(|duration| !duration.is_zero()),
        })
    }

    fn write(&self, body: &[u8], frame: &mut FrameWriter<'_>) {
        for (name, value) in &self.headers {
            frame.start_custom(name).append(value);
        }
        if let Some(time_to_live) = self.time_to_live {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let expires = i64::try_from((now + time_to_live).as_millis());
            frame.number("expires", expires.unwrap_or(i64::MAX));
        }
        // With a length, the message is one of bytes instead of text.
        if memchr(0, body).is_some() || str::from_utf8(body).is_err() {
            frame.number("content-length", body.len());
        }
        frame.finish(body);
    }
}

fn parse_header(text: &str) -> Result<(String, String), Failure> {
    let wrong = |cause| Err(Failure::Usage(format!("--header {text:?}: {cause}")));
    match text.split_once('=') {
        None | Some(("", _)) => wrong("write NAME=VALUE"),
        Some((name, _)) if OWN_HEADERS.contains(&name) => wrong("the command sets this itself"),
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
    }
}

#[derive(Default)]
struct Tally {
    sent: u64,
    confirmed: u64,
    refused: u64,
    first_refusal: Option<String>,
}

impl Tally {
    fn unanswered(&self) -> u64 {
        self.sent.saturating_sub(self.confirmed + self.refused)
    }

    fn count(&mut self, answer: &Frame<'_>) -> Result<(), Failure> {
        match (answer.command, answer.header("receipt-id")) {
            ("RECEIPT", _) => self.confirmed += 1,
            ("ERROR", Some(number)) => {
                self.refused += 1;
                self.first_refusal.get_or_insert_with(|| {
                    format!("message {number} was refused: {}", client::reason(answer))
                });
            }
            ("ERROR", None) => return Err(client::refused(answer)),
            _ => {}
        }
        Ok(())
    }
}

struct Publisher {
    client: Client,
    envelope: Envelope,
    tally: Tally,
}

impl Publisher {
    fn send_lines(&mut self) -> Result<(), Failure> {
        if io::stdin().is_terminal() {
            eprintln!("Each line that you type is a message. End with Ctrl-D.");
        }
        let mut input = BufReader::with_capacity(INPUT_BUFFER_BYTES, io::stdin().lock());
        let mut line = Vec::new();
        loop {
            if memchr(b'\n', input.buffer()).is_none() {
                // The next read may block for any length of time.
                self.wait_until_unanswered(0)?;
            }
            let Some(body) = read_line(&mut input, &mut line)? else {
                return Ok(());
            };
            let without_mark = body.strip_prefix("\u{feff}".as_bytes());
            self.send(
                without_mark
                    .filter(|_| self.tally.sent == 0)
                    .unwrap_or(body),
            )?;
        }
    }

    fn send(&mut self, body: &[u8]) -> Result<(), Failure> {
        self.tally.sent += 1;
        let mut frame = self.client.frame("SEND");
        self.envelope
            .write(body, frame.number("receipt", self.tally.sent));
        if self.tally.unanswered() >= MAX_UNANSWERED {
            self.wait_until_unanswered(MAX_UNANSWERED / 2)
        } else if self.client.unflushed_bytes() >= WRITE_BYTES {
            self.wait_until_unanswered(MAX_UNANSWERED)
        } else {
            Ok(())
        }
    }

    /// Flushes first. Fails once any message has been refused.
    fn wait_until_unanswered(&mut self, at_most: u64) -> Result<(), Failure> {
        let flushing = self.client.flush();
        // A broker that hangs up says why first.
        let at_most = if flushing.is_ok() { at_most } else { 0 };
        while self.tally.unanswered() > at_most {
            let count = |answer: &Frame<'_>| self.tally.count(answer);
            self.client.receive(Duration::MAX, count)?;
        }
        let refusal = self.tally.first_refusal.clone();
        refusal.map_or(flushing, |refusal| Err(Failure::Failed(refusal)))
    }
}

/// The next line, without its LF or CRLF.
fn read_line<'a>(
    input: &mut impl BufRead,
    line: &'a mut Vec<u8>,
) -> Result<Option<&'a [u8]>, Failure> {
    let limit = Limits::MESSAGE_BYTES_CEILING;
    line.clear();
    let reading = input.take(limit as u64).read_until(b'\n', line);
    let length = reading.explain("cannot read standard input")?;
    match line.strip_suffix(b"\n") {
        Some(body) => Ok(Some(body.strip_suffix(b"\r").unwrap_or(body))),
        None if length == limit => Err(Failure::Failed(format!(
            "a line exceeds the limit of {limit} bytes"
        ))),
        None => Ok((length > 0).then_some(line)),
    }
}
