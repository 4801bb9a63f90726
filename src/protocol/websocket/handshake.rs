//! The HTTP request that opens a WebSocket.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::admin::{Response, Status};
use crate::config::Config;
use crate::protocol::{Context, http};

const MAX_REQUEST_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;
const KEY_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subprotocol {
    Stomp,
    Amqp,
    Mqtt,
}

/// Of those that a client offers, the first here is chosen.
const SUBPROTOCOLS: [(&str, Subprotocol); 8] = [
    ("v12.stomp", Subprotocol::Stomp),
    ("v11.stomp", Subprotocol::Stomp),
    ("v10.stomp", Subprotocol::Stomp),
    ("stomp", Subprotocol::Stomp),
    ("mqtt", Subprotocol::Mqtt),
    ("mqttv3.1", Subprotocol::Mqtt),
    ("amqp", Subprotocol::Amqp),
    ("AMQPWSB10", Subprotocol::Amqp),
];

/// Answers the request once it is whole. Returns the subprotocol and the request's length if it
/// succeeds.
pub fn answer(input: &[u8], context: &mut Context<'_>) -> Option<(Subprotocol, usize)> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let outcome = match request.parse(&input[..input.len().min(MAX_REQUEST_BYTES)]) {
        Ok(httparse::Status::Partial) if input.len() < MAX_REQUEST_BYTES => return None,
        Ok(httparse::Status::Complete(length)) => upgrade(&request, context.client.config())
            .map(|(subprotocol, response)| (subprotocol, response, length)),
        _ => Err(Response::error(
            Status::BAD_REQUEST,
            "the request is not HTTP/1.1, or is too long",
        )),
    };
    match outcome {
        Ok((subprotocol, response, length)) => {
            context.output.bytes.extend(response.bytes());
            Some((subprotocol, length))
        }
        Err(refusal) => {
            context.client.warn(format_args!(
                "closing the connection from {}: {}",
                context.peer,
                String::from_utf8_lossy(refusal.body.trim_ascii())
            ));
            http::refuse(&refusal, context.output, context.client.now());
            None
        }
    }
}

fn upgrade(
    request: &httparse::Request<'_, '_>,
    config: &Config,
) -> Result<(Subprotocol, String), Response> {
    let values = |name| {
        let found = request
            .headers
            .iter()
            .filter(move |header| header.name.eq_ignore_ascii_case(name));
        found
            .flat_map(|header| str::from_utf8(header.value).unwrap_or("?").split(','))
            .map(str::trim)
    };
    let is_upgrade = request.method == Some("GET")
        && values("Upgrade").any(|it| it.eq_ignore_ascii_case("websocket"));
    let Some(key) = values("Sec-WebSocket-Key").next().filter(|_| is_upgrade) else {
        return Err(Response::error(
            Status::BAD_REQUEST,
            "HTTP arrived on a port that speaks OpenWire, STOMP, AMQP, MQTT and WebSocket",
        ));
    };
    if values("Sec-WebSocket-Version").all(|version| version != "13") {
        return Err(Response::error(
            Status::BAD_REQUEST,
            "only version 13 of WebSocket is spoken",
        )
        .with_header("Sec-WebSocket-Version", "13"));
    }
    let host = values("Host").next().unwrap_or_default();
    if let Some(origin) = values("Origin").find(|origin| !is_allowed(origin, host, config)) {
        return Err(Response::error(
            Status::FORBIDDEN,
            &format!(
                "pages from {origin:.200?} may not connect: add that origin to websocket_origins"
            ),
        ));
    }
    let offered = || values("Sec-WebSocket-Protocol");
    let (subprotocol, header) = match SUBPROTOCOLS
        .into_iter()
        .find(|(name, _)| offered().any(|offer| offer == *name))
    {
        Some((name, subprotocol)) => (subprotocol, format!("Sec-WebSocket-Protocol: {name}\r\n")),
        None if offered().next().is_none() => (Subprotocol::Stomp, String::new()),
        None => {
            return Err(Response::error(
                Status::BAD_REQUEST,
                "none of the subprotocols is spoken here: offer v12.stomp, mqtt or amqp",
            ));
        }
    };
    let accept = BASE64_STANDARD.encode(digest(
        &SHA1_FOR_LEGACY_USE_ONLY,
        format!("{key}{KEY_SUFFIX}").as_bytes(),
    ));
    Ok((
        subprotocol,
        format!(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}\r\n{header}\r\n"
        ),
    ))
}

/// Some libraries give the broker's own address as their origin. No page is served from there,
/// unless a stranger has pointed a name at it, so that passes only where no stranger can be
/// involved: for an address, `localhost` or a name in `http_hosts`, or where a password is needed
/// anyway.
fn is_allowed(origin: &str, host: &str, config: &Config) -> bool {
    let is_named = config
        .websocket_origins
        .iter()
        .any(|named| named == "*" || named.trim_end_matches('/').eq_ignore_ascii_case(origin));
    let is_own = origin
        .split_once("://")
        .is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host));
    let name = host
        .rsplit_once(':')
        .map_or(host, |(name, _)| name)
        .trim_matches(['[', ']']);
    let is_known = name.parse::<IpAddr>().is_ok()
        || config
            .http_hosts
            .iter()
            .map(String::as_str)
            .chain(["localhost"])
            .any(|known| known.eq_ignore_ascii_case(name));
    let needs_password = !config.users.is_empty()
        && config
            .users
            .iter()
            .all(|user| user.certificate_subject.is_none());
    is_named || is_own && (is_known || needs_password)
}
