//! Who an operator is, and what that allows.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use super::Slice;
use crate::auth::{Account, Right};
use crate::broker::destinations::virtual_topic_of;
use crate::broker::identity::Identity;
use crate::broker::{Broker, ConnectionId, Login, Refusal, RefusalKind};
use crate::message::Address;

/// What an operation needs of the thing that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Its definition and counts.
    Monitor,
    /// Its messages too, and any change.
    Admin,
}

/// On whose behalf an operation is done. The default is for a broker without users.
#[derive(Clone, Default)]
pub struct Operator {
    account: Option<Arc<Account>>,
    pub peer: Option<SocketAddr>,
}

impl Operator {
    pub fn anonymous(peer: SocketAddr) -> Self {
        Self {
            account: None,
            peer: Some(peer),
        }
    }

    pub fn of(account: &Account) -> Self {
        Self {
            account: Some(Arc::new(account.clone())),
            peer: None,
        }
    }

    pub fn user(&self) -> Option<&str> {
        self.account.as_ref().map(|account| account.name.as_str())
    }

    pub fn has_any_right(&self) -> bool {
        self.account.as_deref().is_none_or(Account::is_operator)
    }

    pub fn is_administrator(&self) -> bool {
        self.may_everything(Access::Admin)
    }

    pub fn sees_everything(&self) -> bool {
        self.may_everything(Access::Monitor)
    }

    pub fn sees(&self, address: Address<&str>) -> bool {
        self.may(Access::Monitor, address)
    }

    /// A composite needs the right on every part. A virtual topic's queue is no way round the
    /// rights to the topic's messages.
    pub fn may(&self, access: Access, address: Address<&str>) -> bool {
        let Some(account) = &self.account else {
            return true;
        };
        let may_read =
            |topic| account.may(Right::Admin, topic) || account.may(Right::Subscribe, topic);
        address.parts().all(|part| {
            let administers =
                account.may(Right::Admin, part) && virtual_topic_of(part).is_none_or(may_read);
            administers || access == Access::Monitor && account.may(Right::Monitor, part)
        })
    }

    pub fn require_everything(&self, access: Access) -> Result<(), Refusal> {
        if self.may_everything(access) {
            Ok(())
        } else {
            Err(self.refusal(access, "the whole broker"))
        }
    }

    pub fn require(&self, access: Access, address: Address<&str>) -> Result<(), Refusal> {
        if self.may(access, address) {
            Ok(())
        } else {
            Err(self.refusal(access, &address.to_string()))
        }
    }

    pub(super) fn identity(&self) -> Identity {
        Identity {
            account: self.account.as_deref().cloned().map(Rc::new),
            peer: self.peer,
            ..Identity::default()
        }
    }

    fn may_everything(&self, access: Access) -> bool {
        self.may(access, Address::topic(">")) && self.may(access, Address::queue(">"))
    }

    fn refusal(&self, access: Access, what: &str) -> Refusal {
        let action = if access == Access::Admin {
            "administer"
        } else {
            "monitor or administer"
        };
        RefusalKind::Security.because(format!(
            "user {:?} may not {action} {what}",
            self.user().unwrap_or_default()
        ))
    }
}

impl Slice<'_> {
    pub fn operator_named(&self, user: &str, peer: SocketAddr) -> Option<Operator> {
        Some(Operator {
            peer: Some(peer),
            ..Operator::of(&*self.broker.logins.users().account(user)?)
        })
    }

    pub fn certified_operator(&self, subject: &str, peer: SocketAddr) -> Option<Operator> {
        self.operator_named(&self.broker.logins.users().certified(subject)?.name, peer)
    }

    /// After a `None`, call again once [`Broker::is_checking_password`] is false.
    pub fn log_in(
        &mut self,
        connection: ConnectionId,
        login: Login,
    ) -> Result<Option<Operator>, Refusal> {
        let peer = login.peer;
        let account = self.broker.logins.log_in_operator(connection, login)?;
        Ok(account.map(|account| Operator {
            peer,
            ..Operator::of(&account)
        }))
    }
}

impl Broker {
    pub fn is_checking_password(&self, connection: ConnectionId) -> bool {
        self.logins.is_checking(connection)
    }
}
