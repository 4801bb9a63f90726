//! A blocking STOMP 1.2 client, and the options that say where and as whom it connects.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use getopts::{Matches, Options};

use super::endpoint::Service;
use super::stream::ClientStream;
use super::{Explain, Failure};
use crate::config::parse_duration;
use crate::message::Address;
use crate::message::path::{has_known_prefix, prefix};
use crate::protocol::stomp::frame::{Decoder, Frame, FrameLimits, FrameWriter, Version};

const STOMP: Service = Service {
    variable: "RESTANTE_URL",
    plain_schemes: &["tcp", "stomp"],
    tls_schemes: &["ssl", "stomp+ssl"],
    default_port: 61613,
};
/// The broker is asked for a beat every ten seconds. We promise none: our input or output may
/// block for any length of time.
const HEART_BEATS: &str = "0,10000";
const MAX_SILENCE: Duration = Duration::from_secs(60);
const READ_BYTES: usize = 256 * 1024;
const GOODBYE_RECEIPT: &str = "goodbye";

/// Above anything that a broker can be set to deliver.
const LIMITS: FrameLimits = FrameLimits {
    head_bytes: u32::MAX as usize,
    headers: 1 << 24,
    body_bytes: u32::MAX as usize,
};

pub fn declare_options(options: &mut Options) {
    STOMP.declare_options(options);
}

/// The `destination` header for a name on the command line. A bare name is a topic.
pub fn destination_header(name: Option<&String>) -> Result<String, Failure> {
    let name = name.ok_or(Failure::Usage("a destination is missing".into()))?;
    let parts = Address::topic(name.as_str()).parts().map(|part| {
        if has_known_prefix(part.name) {
            Ok(part.name.to_owned())
        } else if part.name.is_empty() || part.name.starts_with('/') {
            Err(Failure::Usage(format!(
                "{name:?} is not a destination: write NAME or /topic/NAME, or /queue/NAME"
            )))
        } else {
            Ok(format!("{}{}", prefix(part.kind), part.name))
        }
    });
    Ok(parts.collect::<Result<Vec<_>, _>>()?.join(","))
}

pub fn duration_option(matches: &Matches, name: &str) -> Result<Option<Duration>, Failure> {
    let duration = matches.opt_str(name).map(|text| parse_duration(&text));
    duration
        .transpose()
        .map_err(|cause| Failure::Usage(format!("--{name}: {cause}")))
}

/// What an ERROR frame says.
pub fn reason<'a>(error: &Frame<'a>) -> &'a str {
    error.header("message").unwrap_or("no reason was given")
}

pub fn refused(error: &Frame<'_>) -> Failure {
    Failure::Failed(format!("the broker refused: {}", reason(error)))
}

pub struct Client {
    stream: ClientStream,
    decoder: Decoder,
    /// Read, but not yet a whole frame.
    input: Vec<u8>,
    chunk: Vec<u8>,
    output: Vec<u8>,
    /// The broker understands `keep-definition`, and gives STOMP clients every kind of body.
    pub is_restante: bool,
}

impl Client {
    pub fn connect(matches: &Matches, client_id: Option<&str>) -> Result<Self, Failure> {
        let endpoint = STOMP.endpoint(matches)?;
        let mut client = Self {
            stream: endpoint.connect()?,
            decoder: Decoder::new(LIMITS),
            input: Vec::new(),
            chunk: vec![0; READ_BYTES],
            output: Vec::new(),
            is_restante: false,
        };
        // The broker reads CONNECT before 1.2 is agreed, so with the escapes of 1.1.
        FrameWriter::new(&mut client.output, Version::V1_1, "CONNECT")
            .header("accept-version", "1.2")
            .header(
                "host",
                endpoint
                    .address
                    .rsplit_once(':')
                    .map_or("", |(host, _)| host),
            )
            .header("heart-beat", HEART_BEATS)
            .optional("client-id", client_id)
            .optional("login", endpoint.user.as_deref())
            .optional("passcode", endpoint.password.as_deref())
            .finish(b"");
        let mut is_restante = false;
        client.wait_for(|frame| {
            is_restante = frame
                .header("server")
                .is_some_and(|name| name.contains("compatible; Restante/"));
            frame.command == "CONNECTED"
        })?;
        client.is_restante = is_restante;
        client.decoder.version = Version::V1_2;
        Ok(client)
    }

    /// The frame leaves with the next [`Self::flush`].
    pub fn frame(&mut self, command: &str) -> FrameWriter<'_> {
        FrameWriter::new(&mut self.output, Version::V1_2, command)
    }

    pub fn unflushed_bytes(&self) -> usize {
        self.output.len()
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        let written = self.stream.write_all(&self.output);
        self.output.clear();
        written
            .and_then(|()| self.stream.flush())
            .explain("lost the connection to the broker")
    }

    /// Reads once, and shows `handle` each frame that is now whole. Returns without any after
    /// `patience`.
    pub fn receive(
        &mut self,
        patience: Duration,
        mut handle: impl FnMut(&Frame<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.read(patience)?;
        let mut consumed = 0;
        let outcome = loop {
            let decoded = self.decoder.decode(&self.input[consumed..]);
            let decoded =
                decoded.explain("the answer is not STOMP (does the port need ssl://?)")?;
            consumed += decoded.consumed;
            match decoded.frame.as_ref().map(&mut handle) {
                Some(Ok(())) => {}
                end => break end.unwrap_or(Ok(())),
            }
        };
        self.input.drain(..consumed);
        outcome
    }

    pub fn is_inside_frame(&self) -> bool {
        !self.input.is_empty()
    }

    /// Returns once the broker has confirmed everything sent before.
    pub fn disconnect(mut self) -> Result<(), Failure> {
        self.frame("DISCONNECT")
            .header("receipt", GOODBYE_RECEIPT)
            .finish(b"");
        self.wait_for(|frame| frame.header("receipt-id") == Some(GOODBYE_RECEIPT))
    }

    /// Flushes, and passes over every frame but an ERROR until the awaited one.
    fn wait_for(&mut self, mut is_awaited: impl FnMut(&Frame<'_>) -> bool) -> Result<(), Failure> {
        self.flush()?;
        let mut has_come = false;
        while !has_come {
            self.receive(Duration::MAX, |frame| {
                has_come |= frame.command != "MESSAGE" && is_awaited(frame);
                match frame.command {
                    "ERROR" => Err(refused(frame)),
                    _ => Ok(()),
                }
            })?;
        }
        Ok(())
    }

    fn read(&mut self, patience: Duration) -> Result<(), Failure> {
        let timeout = patience.clamp(Duration::from_millis(1), MAX_SILENCE);
        self.stream.socket().set_read_timeout(Some(timeout))?;
        let failed = |cause: &str| Err(Failure::Failed(cause.to_owned()));
        match self.stream.read(&mut self.chunk) {
            Ok(0) => return failed("the broker closed the connection"),
            Ok(length) => self.input.extend_from_slice(&self.chunk[..length]),
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::TimedOut if timeout == MAX_SILENCE => {
                    return failed("the broker has been silent for a minute");
                }
                ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted => {}
                ErrorKind::UnexpectedEof => return failed("the broker closed the connection"),
                _ => return Err(error).explain("lost the connection to the broker"),
            },
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_write_them() {
        for (text, uses_tls, host, port) in [
            ("tcp://localhost:1?keepAlive=true", false, "localhost", 1),
            ("SSL://[::1]:2/", true, "[::1]", 2),
            ("stomp+ssl://[::1]", true, "[::1]", STOMP.default_port),
            ("localhost:3", false, "localhost", 3),
        ] {
            assert_eq!(
                STOMP.parse(text).unwrap(),
                (uses_tls, format!("{host}:{port}"))
            );
        }
        for wrong in [
            "",
            "http://localhost:1",
            "tcp://:1",
            "localhost:x",
            "u:p@localhost",
        ] {
            assert!(
                matches!(STOMP.parse(wrong), Err(Failure::Usage(_))),
                "{wrong}"
            );
        }
    }

    #[test]
    fn a_bare_name_is_a_topic() {
        let header = |name: &str| destination_header(Some(&name.to_owned())).ok();
        let composite = header("a, /queue/b,queue://c");
        assert_eq!(composite.as_deref(), Some("/topic/a,/queue/b,/queue/c"));
        assert_eq!(header("/queues/a"), None);
        assert_eq!(header(""), None);
    }
}
