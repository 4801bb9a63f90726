//! Raw exchanges, and HTTP on top of them.

use std::io::{Read, Write};
use std::net::SocketAddr;

use restante::cli::stream::{ClientStream, Security};

use super::PATIENCE;

/// A connection whose reads and writes give up in the end.
pub fn connect(address: SocketAddr, security: &Security) -> ClientStream {
    let stream = ClientStream::connect(&address.to_string(), security).unwrap();
    stream.socket().set_read_timeout(Some(PATIENCE)).unwrap();
    stream.socket().set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// Sends `request`, and returns all that comes before the broker hangs up.
pub fn exchange(address: SocketAddr, security: &Security, request: &[u8]) -> String {
    let mut stream = connect(address, security);
    stream.write_all(request).unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    String::from_utf8_lossy(&answer).into_owned()
}

/// The status code and the body.
pub fn get(address: SocketAddr, security: &Security, path: &str) -> (u16, String) {
    let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    let answer = exchange(address, security, request.as_bytes());
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    let code = head.split(' ').nth(1).unwrap();
    (code.parse().unwrap(), body.to_owned())
}
