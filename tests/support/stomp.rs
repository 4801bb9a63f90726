//! A tiny blocking STOMP 1.2 client that shares no codec with the broker.
//!
//! Headers are neither escaped nor unescaped, and a body must hold no NUL.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::SocketAddr;

use restante::cli::stream::{ClientStream, Security};

pub type Headers<'a> = &'a [(&'a str, &'a str)];

#[derive(Debug)]
pub struct Frame {
    pub command: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Frame {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(key, _)| key == name);
        found.map(|(_, value)| value.as_str())
    }
}

pub fn encode(command: &str, headers: Headers<'_>, body: &str) -> String {
    let lines = headers
        .iter()
        .map(|(key, value)| format!("{key}:{value}\n"));
    format!("{command}\n{}\n{body}\0", lines.collect::<String>())
}

pub struct Client {
    pub stream: BufReader<ClientStream>,
}

impl Client {
    /// Only opens the connection.
    pub fn open(address: SocketAddr, security: &Security) -> Self {
        let stream = BufReader::new(super::http::connect(address, security));
        Self { stream }
    }

    /// Logs in without TLS.
    #[track_caller]
    pub fn connect(address: SocketAddr, headers: Headers<'_>) -> Self {
        let mut client = Self::open(address, &Security::Plain);
        let answer = client.log_in(headers).unwrap();
        assert_eq!(answer.command, "CONNECTED", "{answer:?}");
        client
    }

    pub fn log_in(&mut self, headers: Headers<'_>) -> io::Result<Frame> {
        let headers = [&[("accept-version", "1.2")], headers].concat();
        self.send("CONNECT", &headers, "")?;
        self.receive()
    }

    pub fn write(&mut self, bytes: &str) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_bytes())
    }

    pub fn send(&mut self, command: &str, headers: Headers<'_>, body: &str) -> io::Result<()> {
        self.write(&encode(command, headers, body))
    }

    /// The next frame. A connection that ends is an error.
    pub fn receive(&mut self) -> io::Result<Frame> {
        let mut bytes = Vec::new();
        self.stream.read_until(0, &mut bytes)?;
        if bytes.pop() != Some(0) {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let text = String::from_utf8(bytes).unwrap();
        let (head, body) = text.trim_start().split_once("\n\n").unwrap();
        let mut lines = head.lines();
        let command = lines.next().unwrap().to_owned();
        let pairs = lines.map(|line| line.split_once(':').unwrap());
        Ok(Frame {
            command,
            headers: pairs
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            body: body.to_owned(),
        })
    }

    #[track_caller]
    pub fn expect(&mut self, command: &str) -> Frame {
        let frame = self.receive().unwrap();
        assert_eq!(frame.command, command, "{:?}", frame.headers);
        frame
    }

    /// The broker hangs up, without a reset, before it sends another frame.
    #[track_caller]
    pub fn expect_end(&mut self) {
        assert_eq!(self.receive().unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }

    /// Sends a frame, whose receipt must be the next to arrive.
    #[track_caller]
    pub fn request(&mut self, command: &str, headers: Headers<'_>, body: &str) {
        let headers = [headers, &[("receipt", "request")]].concat();
        self.send(command, &headers, body).unwrap();
        self.expect("RECEIPT");
    }

    /// Persistent, and confirmed.
    #[track_caller]
    pub fn publish(&mut self, destination: &str, body: &str) {
        let headers = [("destination", destination), ("persistent", "true")];
        self.request("SEND", &headers, body);
    }

    #[track_caller]
    pub fn subscribe(&mut self, destination: &str, headers: Headers<'_>) {
        let basics = [("id", destination), ("destination", destination)];
        self.request("SUBSCRIBE", &[&basics, headers].concat(), "");
    }

    /// Connects, and attaches to the durable subscription `name` of the client ID `name`.
    #[track_caller]
    pub fn durable(address: SocketAddr, topic: &str, name: &str) -> Self {
        let mut client = Self::connect(address, &[("client-id", name)]);
        let headers = [
            ("activemq.subscriptionName", name),
            ("ack", "client-individual"),
        ];
        client.subscribe(topic, &headers);
        client
    }

    pub fn ack(&mut self, message: &Frame) -> io::Result<()> {
        self.send("ACK", &[("id", message.header("ack").unwrap())], "")
    }
}
