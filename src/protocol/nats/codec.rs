//! NATS's client protocol: lines that end in CRLF, some with a counted payload behind them.

use std::fmt::Display;
use std::io::Write;

use serde::Deserialize;

pub const PONG: &[u8] = b"PONG\r\n";

const END: &[u8] = b"\r\n";
const HEADERS_START: &str = "NATS/1.0";
/// A greeting lists the cluster's servers.
const MAX_LINE_BYTES: usize = 64 << 10;
/// No server can be set to allow more, and it may add headers of its own.
const MAX_PAYLOAD_BYTES: usize = (64 << 20) + MAX_LINE_BYTES;

/// A server's greeting. It is repeated when the cluster changes.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Info {
    /// Counts headers too. A larger message ends the connection.
    pub max_payload: usize,
    pub tls_required: bool,
    pub tls_available: bool,
    pub cluster: Option<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Delivery<'a> {
    pub subject: &'a str,
    pub reply_to: Option<&'a str>,
    /// Set if this is the server's word about a request, such as `503` or `408 Request Timeout`.
    pub status: Option<&'a str>,
    pub payload: &'a [u8],
}

#[derive(Debug, PartialEq)]
pub enum Frame<'a> {
    Info(Info),
    Message(Delivery<'a>),
    Ping,
    /// A `PONG` or a `+OK`.
    Nothing,
    Error(&'a str),
}

/// Takes one frame off `input`, if all of it is there.
pub fn decode<'a>(input: &mut &'a [u8]) -> Result<Option<Frame<'a>>, String> {
    let start = &input[..input.len().min(MAX_LINE_BYTES)];
    let Some(length) = memchr::memchr(b'\n', start) else {
        return (input.len() < MAX_LINE_BYTES)
            .then_some(None)
            .ok_or_else(foreign);
    };
    let (line, mut rest) = input.split_at(length + 1);
    let line = str::from_utf8(line).map_err(|_| foreign())?.trim_end();
    let (verb, arguments) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    let frame = match verb {
        "MSG" | "HMSG" => match read_message(arguments, verb == "HMSG", &mut rest)? {
            Some(message) => Frame::Message(message),
            None => return Ok(None),
        },
        "INFO" => Frame::Info(serde_json::from_str(arguments).map_err(|_| foreign())?),
        "PING" => Frame::Ping,
        "PONG" | "+OK" => Frame::Nothing,
        "-ERR" => Frame::Error(arguments.trim_matches('\'')),
        _ => return Err(foreign()),
    };
    *input = rest;
    Ok(Some(frame))
}

/// `arguments` are the subject, the subscription, perhaps a reply subject, and the sizes.
fn read_message<'a>(
    arguments: &'a str,
    has_headers: bool,
    input: &mut &'a [u8],
) -> Result<Option<Delivery<'a>>, String> {
    let mut words = arguments.split_ascii_whitespace();
    let mut size = |limit: usize| {
        let size = words.next_back().and_then(|word| word.parse().ok());
        size.filter(|size| *size <= limit).ok_or_else(foreign)
    };
    let total = size(MAX_PAYLOAD_BYTES)?;
    let header_bytes = if has_headers { size(total)? } else { 0 };
    let Some((content, rest)) = input.split_at_checked(total + END.len()) else {
        return Ok(None);
    };
    let content = content.strip_suffix(END).ok_or_else(foreign)?;
    let (headers, payload) = content.split_at(header_bytes);
    let first_line = headers.split(|byte| *byte == b'\r').next();
    let status = first_line.and_then(|line| str::from_utf8(line).ok()?.strip_prefix(HEADERS_START));
    *input = rest;
    Ok(Some(Delivery {
        subject: words.next().ok_or_else(foreign)?,
        reply_to: words.nth(1),
        status: status.map(str::trim).filter(|status| !status.is_empty()),
        payload,
    }))
}

fn foreign() -> String {
    "the other side does not speak the NATS protocol".to_owned()
}

/// Logs in, and subscribes to every subject under `inbox`.
pub fn connect(login: &serde_json::Value, inbox: &str, out: &mut Vec<u8>) {
    let _infallible = write!(out, "CONNECT {login}\r\nSUB {inbox}.> 1\r\n");
}

/// `reply_to` may be empty.
pub fn publish(subject: impl Display, reply_to: impl Display, payload: &[u8], out: &mut Vec<u8>) {
    let _infallible = write!(out, "PUB {subject} {reply_to} {}\r\n", payload.len());
    out.extend_from_slice(payload);
    out.extend_from_slice(END);
}

/// What one header adds to a message's size.
pub fn header_bytes(name: &str, value: &str) -> usize {
    HEADERS_START.len() + name.len() + ": ".len() + value.len() + 3 * END.len()
}

pub fn publish_with_header(
    subject: &str,
    reply_to: impl Display,
    (name, value): (&str, &str),
    payload: &[u8],
    out: &mut Vec<u8>,
) {
    let headers = header_bytes(name, value);
    let total = headers + payload.len();
    let _infallible = write!(
        out,
        "HPUB {subject} {reply_to} {headers} {total}\r\n{HEADERS_START}\r\n{name}: {value}\r\n\r\n"
    );
    out.extend_from_slice(payload);
    out.extend_from_slice(END);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_taken_only_once_it_is_whole() {
        let bytes = b"HMSG a.b 1 ack.7 16 20\r\nNATS/1.0 503\r\n\r\nx\r\ny\r\nPING\r\n";
        let whole = bytes.len() - "PING\r\n".len();
        for cut in 0..whole {
            let mut input = &bytes[..cut];
            assert_eq!(decode(&mut input), Ok(None));
            assert_eq!(input.len(), cut);
        }
        let mut input = &bytes[..];
        let expected = Delivery {
            subject: "a.b",
            reply_to: Some("ack.7"),
            status: Some("503"),
            payload: b"x\r\ny",
        };
        assert_eq!(decode(&mut input), Ok(Some(Frame::Message(expected))));
        assert_eq!(decode(&mut input), Ok(Some(Frame::Ping)));
    }

    #[test]
    fn sizes_that_cannot_be_right_are_errors() {
        for line in [
            "MSG a 1 18446744073709551615\r\n",
            "HMSG a 1 9 2\r\nxy\r\n",
            "MSG a 1 1\r\nxyz",
            "MSG 0\r\n\r\n",
            "HTTP/1.1 400 Bad Request\r\n",
        ] {
            assert_eq!(decode(&mut line.as_bytes()), Err(foreign()), "{line:?}");
        }
    }
}
