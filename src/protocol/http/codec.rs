//! HTTP/1.1 requests from bytes, and responses to bytes.

use super::chunked::ChunkedBody;
use crate::admin::{Request, Response, Status};
use crate::message::Timestamp;
use std::time::{Duration, UNIX_EPOCH};

/// The request line and the headers together.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
pub const MAX_HEADERS: usize = 100;
pub const MAX_BODY_BYTES: usize = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Decoded<'a> {
    Request {
        request: Request<'a>,
        framing: Framing,
        length: usize,
    },
    Incomplete,
    /// The client sends the body only after a `100 Continue`.
    AwaitsConsent,
}

/// How a request wants its response sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Framing {
    pub omits_body: bool,
    pub closes: bool,
    /// The request changes nothing, so its response waits for no flush.
    pub is_read_only: bool,
}

impl Framing {
    /// For a response to something that was not understood.
    pub const LAST: Self = Self {
        omits_body: false,
        closes: true,
        is_read_only: true,
    };
}

/// Decodes one request, which may take many calls.
#[derive(Default)]
pub struct Decoder {
    chunked: ChunkedBody,
}

impl Decoder {
    /// Decodes the request at the start of `input`. An error is the last response on the
    /// connection.
    pub fn decode<'a>(&'a mut self, input: &'a [u8]) -> Result<Decoded<'a>, Response> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let head_length = match head.parse(&input[..input.len().min(MAX_HEAD_BYTES)]) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(httparse::Status::Partial) if input.len() < MAX_HEAD_BYTES => {
                return Ok(Decoded::Incomplete);
            }
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                let limits =
                    format!("the limits are {MAX_HEADERS} headers in {MAX_HEAD_BYTES} bytes");
                return Err(Response::error(Status::HEADERS_TOO_LARGE, &limits));
            }
            Err(cause) => {
                let cause = format!("this port speaks HTTP/1.1, and found: {cause}");
                return Err(Response::error(Status::BAD_REQUEST, &cause));
            }
        };
        let mut request = without_body(&head);
        let rest = &input[head_length..];
        let body = match body_length(&request)? {
            Some(length) => rest.get(..length).map(|body| (body, length)),
            None => self
                .chunked
                .advance(rest)?
                .map(|length| (&self.chunked.body[..], length)),
        };
        let length;
        (request.body, length) = match body {
            Some((body, length)) => (body, head_length + length),
            None if input.len() == head_length && lists(&request, "Expect", "100-continue") => {
                return Ok(Decoded::AwaitsConsent);
            }
            None => return Ok(Decoded::Incomplete),
        };
        let framing = Framing {
            is_read_only: request.method == "GET",
            omits_body: head.method == Some("HEAD"),
            closes: head.version != Some(1) || lists(&request, "Connection", "close"),
        };
        Ok(Decoded::Request {
            request,
            framing,
            length,
        })
    }
}

pub fn encode(response: &Response, framing: Framing, now: Timestamp, output: &mut Vec<u8>) {
    let Status(code, reason) = response.status;
    let mut head = format!("HTTP/1.1 {code} {reason}\r\n");
    let mut add = |name: &str, value: &str| {
        head += &format!("{name}: {}\r\n", value.replace(char::is_control, " "));
    };
    for (name, value) in &response.headers {
        add(name, value);
    }
    // The library takes no time beyond the year 9999.
    add(
        "Date",
        &httpdate::fmt_http_date(
            UNIX_EPOCH + Duration::from_millis(now.0.min(253_402_300_799_000)),
        ),
    );
    add("Content-Length", &response.body.len().to_string());
    if framing.closes {
        add("Connection", "close");
    }
    output.extend_from_slice(head.as_bytes());
    output.extend_from_slice(b"\r\n");
    if !framing.omits_body {
        output.extend_from_slice(&response.body);
    }
}

pub fn encode_consent(output: &mut Vec<u8>) {
    output.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
}

fn without_body<'a>(head: &httparse::Request<'_, 'a>) -> Request<'a> {
    let target = head.path.unwrap_or_default();
    // A client that takes the broker for a proxy sends the whole URL.
    let absolute = target
        .split_once("://")
        .filter(|_| !target.starts_with('/'));
    let target = absolute.map_or(target, |(_, rest)| {
        rest.find('/').map_or("/", |start| &rest[start..])
    });
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    Request {
        method: head.method.filter(|&it| it != "HEAD").unwrap_or("GET"),
        path,
        query,
        headers: head.headers.iter().map(|it| (it.name, it.value)).collect(),
        body: &[],
    }
}

/// `None` for a chunked body.
fn body_length(request: &Request<'_>) -> Result<Option<usize>, Response> {
    let codings: Vec<_> = request.header_values("Transfer-Encoding").collect();
    match codings[..] {
        [] => {}
        _ if request.header_values("Content-Length").next().is_some() => {
            return Err(Response::error(
                Status::BAD_REQUEST,
                "send either a Content-Length or a Transfer-Encoding",
            ));
        }
        [coding] if coding.eq_ignore_ascii_case(b"chunked") => return Ok(None),
        _ => {
            return Err(Response::error(
                Status::NOT_IMPLEMENTED,
                "the only Transfer-Encoding is chunked",
            ));
        }
    }
    let mut values = request.header_values("Content-Length");
    let digits = values.next().unwrap_or(b"0");
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) || values.next().is_some() {
        let cause = "Content-Length must be one whole number";
        return Err(Response::error(Status::BAD_REQUEST, cause));
    }
    let length = String::from_utf8_lossy(digits).parse().ok();
    length
        .filter(|&it| it <= MAX_BODY_BYTES)
        .map(Some)
        .ok_or_else(too_large)
}

pub fn too_large() -> Response {
    Response::error(
        Status::CONTENT_TOO_LARGE,
        &format!("the limit for a body is {MAX_BODY_BYTES} bytes"),
    )
}

/// Whether a header's comma-separated list has this word.
fn lists(request: &Request<'_>, header: &str, word: &str) -> bool {
    request
        .header_values(header)
        .flat_map(|value| value.split(|&byte| byte == b','))
        .any(|item| item.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(input: &[u8]) -> Result<Decoded<'_>, Response> {
        Box::leak(Box::<Decoder>::default()).decode(input)
    }

    fn whole(text: &str) -> (Request<'_>, Framing, usize) {
        match decode(text.as_bytes()) {
            Ok(Decoded::Request {
                request,
                framing,
                length,
            }) => (request, framing, length),
            other => panic!("{text:?} gave {other:?}"),
        }
    }

    #[test]
    fn a_request_is_incomplete_until_its_last_byte_and_takes_no_more() {
        let text = "POST /a/b?c=d HTTP/1.1\r\ncontent-LENGTH: 5\r\n\r\nhello";
        for cut in 0..text.len() {
            assert_eq!(decode(&text.as_bytes()[..cut]), Ok(Decoded::Incomplete));
        }
        let pipelined = format!("{text}GET /");
        let (request, framing, length) = whole(&pipelined);
        let parts = (request.method, request.path, request.query, request.body);
        assert_eq!(parts, ("POST", "/a/b", "c=d", &b"hello"[..]));
        assert_eq!((length, framing.closes), (text.len(), false));
    }

    #[test]
    fn a_chunked_body_and_an_absolute_target_are_understood_however_they_are_cut() {
        let text = "POST http://host:1/a?b HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n2;x\r\nhe\r\n3\r\nllo\r\n0\r\nA: b\r\n\r\n";
        let mut decoder = Decoder::default();
        for cut in 0..text.len() {
            assert_eq!(
                decoder.decode(&text.as_bytes()[..cut]),
                Ok(Decoded::Incomplete)
            );
        }
        let Ok(Decoded::Request {
            request, length, ..
        }) = decoder.decode(text.as_bytes())
        else {
            panic!("it is complete")
        };
        assert_eq!(
            (request.path, request.query, request.body, length),
            ("/a", "b", &b"hello"[..], text.len())
        );
    }

    #[test]
    fn the_connection_closes_for_old_clients_and_on_request() {
        assert!(whole("GET / HTTP/1.0\r\n\r\n").1.closes);
        let asking = "GET / HTTP/1.1\r\nConnection: TE, Close\r\n\r\n";
        assert!(whole(asking).1.closes);
    }

    #[test]
    fn bad_and_oversized_requests_are_refused_before_their_bodies() {
        let with = |headers: &str| format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n");
        let cases = [
            ("CONNECT\naccept-version:1.2\n\n\0".to_owned(), 400),
            (with("Content-Length: +1"), 400),
            (with("Content-Length:"), 400),
            (with("Content-Length: 1\r\nContent-Length: 2"), 400),
            (with("Transfer-Encoding: gzip"), 501),
            (with("Transfer-Encoding: chunked\r\nContent-Length: 1"), 400),
            (with("Transfer-Encoding: chunked") + "zz\r\n", 400),
            (
                with("Transfer-Encoding: chunked") + "ffffffffffffffff\r\n",
                413,
            ),
            (
                with(&format!("Content-Length: {}", MAX_BODY_BYTES + 1)),
                413,
            ),
            (with("Content-Length: 99999999999999999999999"), 413),
            (with(&"a: b\r\n".repeat(MAX_HEADERS + 1)), 431),
            (with(&format!("a: {}", "b".repeat(MAX_HEAD_BYTES))), 431),
        ];
        for (text, code) in cases {
            assert_eq!(decode(text.as_bytes()).unwrap_err().status.0, code);
        }
    }

    #[test]
    fn a_client_that_expects_consent_gets_asked_for_its_body() {
        let head = b"PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
        assert_eq!(decode(head), Ok(Decoded::AwaitsConsent));
    }

    #[test]
    fn head_gets_the_length_without_the_body_and_a_value_cannot_add_a_header() {
        let (request, framing, _) = whole("HEAD / HTTP/1.1\r\n\r\n");
        assert_eq!(request.method, "GET");
        let response =
            Response::new(Status::OK, "text/plain", &b"four"[..]).with_header("A", "b\r\nC: d");
        let mut output = Vec::new();
        encode(&response, framing, Timestamp(0), &mut output);
        let text = String::from_utf8(output).unwrap();
        assert!(text.starts_with("HTTP/1.1 200 OK\r\n"));
        assert!(text.ends_with(
            "\r\nA: b  C: d\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\nContent-Length: 4\r\n\r\n"
        ));
    }
}
