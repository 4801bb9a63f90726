//! Looking up a host name without waiting for it.
//!
//! The system's resolver can only block, so it runs in a child process: `getent`, which follows
//! the hosts file, search domains and everything else that the host is set up with.

use std::io::{self, Read};
use std::net::IpAddr;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(30);
/// How often a look-up is asked for its outcome: soon at first, then less and less.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Dropping it ends the child.
pub struct Lookup {
    child: Child,
    started: Instant,
}

impl Lookup {
    /// `host` must not start with `-`.
    pub fn start(host: &str) -> io::Result<Self> {
        let child = Command::new("getent")
            .args(["ahosts", host])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|cause| io::Error::other(format!("cannot run getent: {cause}")))?;
        let started = Instant::now();
        Ok(Self { child, started })
    }

    /// How long to wait before the next [`Self::outcome`].
    pub fn pause(&self) -> Duration {
        (self.started.elapsed() / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// At least one address, in the order that the system prefers. `None` until there is an answer.
    pub fn outcome(&mut self) -> io::Result<Option<Vec<IpAddr>>> {
        if self.child.try_wait()?.is_none() {
            return match self.started.elapsed() < TIMEOUT {
                true => Ok(None),
                false => Err(io::Error::other(format!("no answer within {TIMEOUT:?}"))),
            };
        }
        let mut listing = String::new();
        if let Some(mut pipe) = self.child.stdout.take() {
            pipe.read_to_string(&mut listing)?;
        }
        let first_words = listing
            .lines()
            .filter_map(|it| it.split_whitespace().next());
        let mut addresses: Vec<IpAddr> = first_words.filter_map(|it| it.parse().ok()).collect();
        addresses.dedup();
        if addresses.is_empty() {
            return Err(io::Error::other("the name has no address"));
        }
        Ok(Some(addresses))
    }
}

impl Drop for Lookup {
    fn drop(&mut self) {
        let _already_gone = self.child.kill().and_then(|()| self.child.wait());
    }
}
