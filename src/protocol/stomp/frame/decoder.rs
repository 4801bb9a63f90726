//! Finds frames in a byte stream, in place. However a frame is cut up, no byte is scanned twice.

use std::fmt;
use std::ops::Range;

use memchr::memchr;

use super::punctuation::{Punctuation, WORD_BYTES};
use super::{Frame, HeaderPlace, Version, find};

/// Longer than any command, with the spaces and the carriage return that may follow it.
const MAX_COMMAND_BYTES: usize = 32;
/// What stays allocated for decoding escapes, once a frame has needed more.
const KEPT_UNESCAPED_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct FrameLimits {
    /// The command and all header lines together.
    pub head_bytes: usize,
    pub headers: usize,
    pub body_bytes: usize,
}

/// Why the stream cannot be read any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameError {
    NoCommand,
    HeaderWithoutColon,
    NulInHead,
    HeadNotUtf8,
    BadContentLength,
    BodyNotTerminated,
    HeadTooLarge(usize),
    TooManyHeaders(usize),
    BodyTooLarge(usize),
}

impl fmt::Display for FrameError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut say = |text| formatter.write_str(text);
        match self {
            Self::NoCommand => say("the frame does not start with a STOMP command"),
            Self::HeaderWithoutColon => say("a header line has no colon"),
            Self::NulInHead => say("a NUL comes before the empty line that ends the headers"),
            Self::HeadNotUtf8 => say("the headers are not UTF-8"),
            Self::BadContentLength => say("content-length is not a number of bytes"),
            Self::BodyNotTerminated => {
                say("no NUL follows the body; content-length counts bytes, not characters")
            }
            Self::HeadTooLarge(limit) => {
                write!(formatter, "the headers exceed the limit of {limit} bytes")
            }
            Self::TooManyHeaders(limit) => {
                write!(formatter, "the frame exceeds the limit of {limit} headers")
            }
            Self::BodyTooLarge(limit) => {
                write!(formatter, "the body exceeds the limit of {limit} bytes")
            }
        }
    }
}

impl std::error::Error for FrameError {}

#[derive(Debug)]
pub struct Decoded<'a> {
    /// How many bytes of the input are done with. Heart-beats count, so it may be above zero
    /// without a frame.
    pub consumed: usize,
    pub frame: Option<Frame<'a>>,
}

/// The part of a frame that is being waited for. Positions count from the frame's first byte.
#[derive(Clone, Copy, Debug)]
enum Stage {
    Command,
    Headers {
        line_start: usize,
        colon: Option<usize>,
    },
    Body {
        start: usize,
        end: Option<usize>,
    },
}

#[derive(Debug)]
pub struct Decoder {
    pub limits: FrameLimits,
    /// Until one is agreed, frames are read as 1.0.
    pub version: Version,
    stage: Stage,
    /// The search for the next line end or NUL goes on from here.
    scanned: usize,
    command_len: usize,
    has_escapes: bool,
    places: Vec<HeaderPlace>,
    /// The names and values of a frame that has escapes, decoded.
    unescaped: String,
}

impl Decoder {
    pub fn new(limits: FrameLimits) -> Self {
        Self {
            limits,
            version: Version::V1_0,
            stage: Stage::Command,
            scanned: 0,
            command_len: 0,
            has_escapes: false,
            places: Vec::new(),
            unescaped: String::new(),
        }
    }

    /// Decodes the frame at the start of `input`. The next call's input has to start with the
    /// bytes that this one did not consume. After an error there is no next call.
    pub fn decode<'a>(&'a mut self, input: &'a [u8]) -> Result<Decoded<'a>, FrameError> {
        let is_padding = |byte: &&u8| matches!(byte, b'\n' | b'\r' | b' ' | 0);
        let padding = input.iter().take_while(is_padding).count();
        let input = &input[padding..];
        let Some(body) = self.scan(input)? else {
            self.unescaped.clear();
            self.unescaped.shrink_to(KEPT_UNESCAPED_BYTES);
            return Ok(Decoded {
                consumed: padding,
                frame: None,
            });
        };
        (self.stage, self.scanned) = (Stage::Command, 0);
        let head = str::from_utf8(&input[..body.start]).map_err(|_| FrameError::HeadNotUtf8)?;
        let command = &head[..self.command_len];
        if self.has_escapes {
            self.unescape(head);
        }
        Ok(Decoded {
            consumed: padding + body.end + 1,
            frame: Some(Frame {
                command,
                body: &input[body],
                head: if self.has_escapes {
                    &self.unescaped
                } else {
                    head
                },
                places: &self.places,
            }),
        })
    }

    /// Returns where the body lies, once all of the frame is there.
    fn scan(&mut self, input: &[u8]) -> Result<Option<Range<usize>>, FrameError> {
        if let Stage::Command = self.stage {
            self.scan_command(input)?;
        }
        if let Stage::Headers { line_start, colon } = self.stage {
            self.stage = self.scan_headers(input, line_start, colon)?;
        }
        match self.stage {
            Stage::Body { start, end } => {
                Ok(self.body_end(input, start, end)?.map(|end| start..end))
            }
            _ => Ok(None),
        }
    }

    fn scan_command(&mut self, input: &[u8]) -> Result<(), FrameError> {
        let (command_len, line_start) = match input {
            [b'S', b'E', b'N', b'D', b'\n', ..] => (4, 5),
            [b'A', b'C', b'K', b'\n', ..] => (3, 4),
            _ => {
                let mut allowed = input.iter().take(MAX_COMMAND_BYTES);
                let command = match allowed.position(|byte| matches!(byte, b'\n' | 0)) {
                    None if input.len() < MAX_COMMAND_BYTES => return Ok(()),
                    None => return Err(FrameError::NoCommand),
                    Some(end) if input[end] == 0 => return Err(FrameError::NulInHead),
                    Some(end) => &input[..end],
                };
                let name = command.trim_ascii_end();
                if name.is_empty() || !name.iter().all(u8::is_ascii_alphabetic) {
                    return Err(FrameError::NoCommand);
                }
                (name.len(), command.len() + 1)
            }
        };
        (self.command_len, self.scanned, self.has_escapes) = (command_len, line_start, false);
        self.places.clear();
        self.stage = Stage::Headers {
            line_start,
            colon: None,
        };
        Ok(())
    }

    /// `colon` is the first one of the line at hand, if that has been seen.
    fn scan_headers(
        &mut self,
        input: &[u8],
        mut line_start: usize,
        mut colon: Option<usize>,
    ) -> Result<Stage, FrameError> {
        let limit = self.limits.head_bytes;
        let (allowed, mut word_start) = (&input[..input.len().min(limit)], self.scanned);
        while word_start < allowed.len() {
            for offset in Punctuation::of(&allowed[word_start..]) {
                let at = word_start + offset;
                match allowed[at] {
                    b':' => colon = colon.or(Some(at)),
                    b'\n' => {
                        let line = line_start..at - usize::from(allowed[at - 1] == b'\r');
                        if line.is_empty() {
                            self.scanned = at + 1;
                            return self.start_body(input);
                        }
                        self.take_header(input, line, colon.take())?;
                        line_start = at + 1;
                    }
                    b'\\' => self.has_escapes = true,
                    0 => return Err(FrameError::NulInHead),
                    _ => {}
                }
            }
            word_start += WORD_BYTES;
        }
        if input.len() >= limit {
            return Err(FrameError::HeadTooLarge(limit));
        }
        self.scanned = input.len();
        Ok(Stage::Headers { line_start, colon })
    }

    fn take_header(
        &mut self,
        input: &[u8],
        line: Range<usize>,
        colon: Option<usize>,
    ) -> Result<(), FrameError> {
        if self.places.len() == self.limits.headers {
            return Err(FrameError::TooManyHeaders(self.limits.headers));
        }
        let colon = colon.ok_or(FrameError::HeaderWithoutColon)?;
        let mut value = colon + 1..line.end;
        if self.version == Version::V1_0 {
            value.start = value.end - input[value.clone()].trim_ascii_start().len();
            value.end = value.start + input[value.clone()].trim_ascii_end().len();
        }
        self.places.push(HeaderPlace {
            name: line.start..colon,
            value,
        });
        Ok(())
    }

    fn start_body(&self, input: &[u8]) -> Result<Stage, FrameError> {
        let start = self.scanned;
        // Some clients repeat a MESSAGE's headers in their ACK, which has no body.
        let has_body = matches!(&input[..self.command_len], b"SEND" | b"MESSAGE" | b"ERROR");
        let Some(place) = find(&self.places, input, "content-length").filter(|_| has_body) else {
            return Ok(Stage::Body { start, end: None });
        };
        let length: usize =
            atoi_simd::parse::<_, true, true>(input[place.value.clone()].trim_ascii())
                .map_err(|_| FrameError::BadContentLength)?;
        if length > self.limits.body_bytes {
            return Err(FrameError::BodyTooLarge(self.limits.body_bytes));
        }
        let end = Some(start.saturating_add(length));
        Ok(Stage::Body { start, end })
    }

    fn body_end(
        &mut self,
        input: &[u8],
        start: usize,
        declared_end: Option<usize>,
    ) -> Result<Option<usize>, FrameError> {
        if let Some(end) = declared_end {
            return match input.get(end) {
                None => Ok(None),
                Some(0) => Ok(Some(end)),
                Some(_) => Err(FrameError::BodyNotTerminated),
            };
        }
        if input.get(self.scanned) == Some(&0) && self.scanned == start {
            return Ok(Some(start));
        }
        let end = memchr(0, &input[self.scanned..]).map(|offset| self.scanned + offset);
        self.scanned = end.unwrap_or(input.len());
        if self.scanned - start > self.limits.body_bytes {
            return Err(FrameError::BodyTooLarge(self.limits.body_bytes));
        }
        Ok(end)
    }

    /// Copies every name and value to `unescaped`, and points the places there.
    fn unescape(&mut self, head: &str) {
        self.unescaped.clear();
        let places = self.places.iter_mut();
        for range in places.flat_map(|place| [&mut place.name, &mut place.value]) {
            let start = self.unescaped.len();
            push_unescaped(&head[range.clone()], self.version, &mut self.unescaped);
            *range = start..self.unescaped.len();
        }
    }
}

/// An unknown escape is kept as it stands.
fn push_unescaped(mut text: &str, version: Version, out: &mut String) {
    while let Some(backslash) = memchr(b'\\', text.as_bytes()) {
        let (character, length) = match text.as_bytes().get(backslash + 1) {
            Some(b'n') => ('\n', 2),
            Some(b'c') => (':', 2),
            Some(b'\\') => ('\\', 2),
            Some(b'r') if version == Version::V1_2 => ('\r', 2),
            _ => ('\\', 1),
        };
        out.push_str(&text[..backslash]);
        out.push(character);
        text = &text[backslash + length..];
    }
    out.push_str(text);
}
