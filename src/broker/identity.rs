//! On whose behalf something is done, and what that allows.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use ring::digest::{SHA256, digest};

use super::shares::Usage;
use super::{Refusal, RefusalKind};
use crate::auth::{Account, Right};
use crate::message::{Address, Message};

/// The low bits of a publisher's digest tell apart the connections that share a client ID.
pub const CONNECTION_BITS: u64 = (1 << 20) - 1;

/// The default is the broker itself, which may do anything.
#[derive(Clone, Default)]
pub struct Identity {
    /// `None` where the broker has no users, and anyone may do anything.
    pub account: Option<Rc<Account>>,
    pub peer: Option<SocketAddr>,
    /// Marks its messages, for `noLocal`.
    pub digest: u64,
    /// It may send a message again after a reconnection.
    pub resends: bool,
    /// See [`Login::topic_lifetime`](super::Login::topic_lifetime).
    pub topic_lifetime: Option<Duration>,
    /// What its connection holds of the common limits.
    pub usage: Option<Rc<Usage>>,
}

impl Identity {
    pub fn user(&self) -> Option<&str> {
        self.account.as_ref().map(|account| account.name.as_str())
    }

    pub fn may(&self, right: Right, address: Address<&str>) -> bool {
        self.account
            .as_ref()
            .is_none_or(|account| account.may(right, address))
    }

    pub fn require(&self, right: Right, address: Address<&str>) -> Result<(), Refusal> {
        if self.may(right, address) {
            return Ok(());
        }
        let action = match right {
            Right::Publish => "publish to",
            Right::Subscribe => "subscribe to",
            Right::Admin => "administer",
            Right::Monitor => "monitor",
        };
        let user = self.user().unwrap_or_default();
        Err(RefusalKind::Security.because(format!("user {user:?} may not {action} {address}")))
    }

    /// What nobody owns is anybody's.
    pub fn may_act_for(&self, owner: Option<&str>) -> bool {
        owner.is_none() || self.account.is_none() || owner == self.user()
    }
}

/// Stands for a client ID, whichever of its connections is meant.
#[derive(Clone, Copy)]
pub struct ClientDigest(u64);

impl ClientDigest {
    pub(super) fn of(publisher: u64) -> Self {
        Self(publisher & !CONNECTION_BITS)
    }

    pub fn has_published(self, message: &Message<'_>) -> bool {
        message.publisher & !CONNECTION_BITS == self.0
    }
}

pub fn client_digest(client_id: &str) -> u64 {
    let hash = digest(&SHA256, client_id.as_bytes());
    let first = hash
        .as_ref()
        .first_chunk()
        .expect("a SHA-256 digest has 32 bytes");
    u64::from_le_bytes(*first) & !CONNECTION_BITS
}
