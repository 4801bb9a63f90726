//! Why the broker turned a request down. A refused request has changed nothing.

use std::fmt;
use std::time::Duration;

/// The kinds that clients tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    InvalidClientId,
    InvalidDestination,
    InvalidSelector,
    /// A wrong login, or a missing right.
    Security,
    /// A limit was reached, or the disk is full. The same request may succeed later.
    NoRoom,
    /// The transaction could not commit, and was rolled back.
    RolledBack,
    UnknownTransaction,
    /// The request does not fit the state that its connection, consumer or transaction is in.
    IllegalState,
    /// The subscription has a consumer, and cannot be shared, reset or deleted meanwhile.
    InUse,
    /// Anything else that is wrong with the request.
    Invalid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub kind: RefusalKind,
    /// May quote a client's text.
    pub reason: String,
    /// A sender that can wait for room does so for this long, instead of being refused.
    pub(super) patience: Option<Duration>,
}

impl RefusalKind {
    pub fn because(self, reason: impl Into<String>) -> Refusal {
        Refusal {
            kind: self,
            reason: reason.into(),
            patience: None,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.reason)
    }
}

impl std::error::Error for Refusal {}
