//! An address to accept connections on.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use super::units::{Choices, parse_choice};

/// Whether each scheme means TLS.
const SCHEMES: &Choices<bool> = &[
    ("tcp", false),
    ("ssl", true),
    ("tls", true),
    ("http", false),
    ("https", true),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listener {
    pub address: SocketAddr,
    pub tls: bool,
}

impl FromStr for Listener {
    type Err = String;

    /// Reads `[SCHEME://]HOST:PORT`. A host name is looked up, and its IPv4 address preferred.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("tcp", text));
        let tls = parse_choice(scheme, SCHEMES).map_err(|cause| format!("the scheme {cause}"))?;
        if rest.contains('?') {
            return Err(format!("{text:?} has options, and a listener takes none"));
        }
        let address = (rest.trim_end_matches('/').to_socket_addrs())
            .map_err(|cause| format!("{text:?} is not a usable HOST:PORT ({cause})"))?
            .min_by_key(SocketAddr::is_ipv6)
            .ok_or_else(|| format!("the host in {text:?} has no address"))?;
        Ok(Self { address, tls })
    }
}
