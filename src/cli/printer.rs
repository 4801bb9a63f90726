//! Writes MESSAGE frames to standard output, as bodies or as lines of JSON.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;

use super::terminal::Escaped;
use super::{Explain, Failure, print};
use crate::protocol::stomp::frame::Frame;

#[derive(Clone, Copy)]
pub enum Format {
    Body,
    Json,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    destination: Option<&'a str>,
    id: Option<&'a str>,
    headers: BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    body: JsonBody<'a>,
}

#[derive(Serialize)]
enum JsonBody<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Binary(String),
}

impl<'a> JsonLine<'a> {
    fn new(message: &Frame<'a>) -> Self {
        // Reversed, so that the first of repeated headers is the one that stays.
        let mut headers = BTreeMap::new();
        headers.extend(message.headers().rev());
        headers.retain(|name, _| !matches!(*name, "ack" | "subscription" | "content-length"));
        Self {
            destination: headers.remove("destination"),
            id: headers.remove("message-id"),
            headers,
            body: match str::from_utf8(message.body) {
                Ok(text) => JsonBody::Text(text),
                Err(_) => JsonBody::Binary(STANDARD.encode(message.body)),
            },
        }
    }
}

pub struct Printer {
    format: Format,
    is_terminal: bool,
    unwritten: Vec<u8>,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            is_terminal: io::stdout().is_terminal(),
            unwritten: Vec::new(),
        }
    }

    pub fn add(&mut self, message: &Frame<'_>) -> Result<(), Failure> {
        match self.format {
            Format::Body => self.unwritten.extend_from_slice(message.body),
            Format::Json => serde_json::to_writer(&mut self.unwritten, &JsonLine::new(message))
                .explain("cannot write JSON")?,
        }
        self.unwritten.push(b'\n');
        Ok(())
    }

    /// Once it succeeds, everything added has left this process. Only a terminal gets anything
    /// but the exact bytes.
    pub fn flush(&mut self) -> Result<(), Failure> {
        if self.is_terminal {
            print(Escaped::lines(&String::from_utf8_lossy(&self.unwritten)))?;
        } else {
            let mut output = io::stdout().lock();
            let writing = output.write_all(&self.unwritten);
            writing
                .and_then(|()| output.flush())
                .map_err(Failure::from_output)?;
        }
        self.unwritten.clear();
        Ok(())
    }
}
