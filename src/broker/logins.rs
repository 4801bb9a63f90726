//! From a request to connect to a connection: the password, then the client ID.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::connections::{CONNECTION_BITS, Connection, Identity, Notice, client_digest};
use super::limits::{check_count, check_name};
use super::operator::Operator;
use super::upkeep::{Budget, Chore};
use super::{Broker, ConnectionId, Login, Progress, Refusal, RefusalKind, Warnings};
use crate::auth::{Account, LoginFailed, PasswordCheck};
use crate::time::{Moment, Now};

/// A client that closes its socket and reconnects at once may get here before its own close does.
const CLIENT_ID_GRACE: Duration = Duration::from_millis(500);
const MAX_WAITING: usize = 4096;
/// What one slice of a password hash takes from the budget.
const HASH_SLICE_COST: usize = 256;

struct Check {
    connection: ConnectionId,
    login: Login,
    password: PasswordCheck,
}

struct Claim {
    connection: ConnectionId,
    login: Login,
    account: Option<Rc<Account>>,
    refuse_at: Moment,
}

#[derive(Default)]
pub struct Logins {
    /// Each gets one slice first, which is all that a password already known to be right needs.
    fresh: VecDeque<Check>,
    hashing: VecDeque<Check>,
    /// Waiting for their client IDs' holders to leave, oldest first.
    claims: VecDeque<Claim>,
    /// The checks that are for an operator's request, each with its outcome once there is one.
    operators: BTreeMap<ConnectionId, Option<Result<Operator, Refusal>>>,
    /// What operators know the connections by: each one's rank among all that have logged in.
    numbers: BTreeMap<ConnectionId, u64>,
    admitted: u64,
    failures: Warnings,
}

impl Logins {
    fn note_failure(&mut self, login: &Login, now: Now) {
        let (user, from) = (
            login.user.as_deref().unwrap_or_default(),
            from_peer(login.peer),
        );
        let user = &user[..user.floor_char_boundary(100)];
        let warning = format_args!("refused the login of user {user:?}{from}");
        self.failures.log("logins", warning, now);
    }

    pub fn deadline(&self) -> Moment {
        self.claims
            .front()
            .map_or(Moment::NEVER, |claim| claim.refuse_at)
    }

    pub fn number_of(&self, connection: ConnectionId) -> Option<u64> {
        self.numbers.get(&connection).copied()
    }

    pub fn with_number(&self, wanted: u64) -> Option<ConnectionId> {
        (self.numbers.iter()).find_map(|(id, number)| (*number == wanted).then_some(*id))
    }

    pub fn abandon(&mut self, connection: ConnectionId) {
        self.numbers.remove(&connection);
        self.operators.remove(&connection);
        self.fresh.retain(|check| check.connection != connection);
        self.hashing.retain(|check| check.connection != connection);
        self.claims.retain(|claim| claim.connection != connection);
    }
}

impl Broker {
    /// Pending while a password is checked, or while a client ID's holder may be about to leave.
    pub fn connect(
        &mut self,
        connection: ConnectionId,
        mut login: Login,
        now: Now,
    ) -> Result<Progress, Refusal> {
        if self.connections.get(connection).is_some() {
            return Err(RefusalKind::IllegalState.because("the connection has already logged in"));
        }
        if let Some(client_id) = &login.client_id {
            check_name(client_id, "client ID", RefusalKind::InvalidClientId)?;
        }
        if let Some(key) = &login.reconnect_key {
            check_name(key, "connection ID", RefusalKind::Invalid)?;
        }
        let password = login.password.take().unwrap_or_default();
        if self.users.is_empty() {
            return self.claim(connection, login, None, now);
        }
        let Some(user) = login.user.as_deref().filter(|user| !user.is_empty()) else {
            return Err(
                RefusalKind::Security.because("this broker needs a user name and a password")
            );
        };
        check_count(self.logins.fresh.len(), MAX_WAITING, "logins under way")?;
        let password = self.users.begin_login(user, &password);
        self.logins.fresh.push_back(Check {
            connection,
            login,
            password,
        });
        self.chores.soon(Chore::CheckPasswords);
        Ok(Progress::Pending)
    }

    /// Checks the password of an operator's request, in turn with those of clients. The broker has
    /// users. After a `None`, call again once [`Self::is_checking_operator`] is false.
    pub fn log_in_operator(
        &mut self,
        connection: ConnectionId,
        login: Login,
        now: Now,
    ) -> Result<Option<Operator>, Refusal> {
        if let Some(outcome) = self.logins.operators.remove(&connection).flatten() {
            return outcome.map(Some);
        }
        let _pending = self.connect(connection, login, now)?;
        self.logins.operators.insert(connection, None);
        Ok(None)
    }

    pub fn is_checking_operator(&self, connection: ConnectionId) -> bool {
        matches!(self.logins.operators.get(&connection), Some(None))
    }

    pub(super) fn check_passwords(&mut self, budget: &mut Budget, now: Now) {
        while !budget.is_spent() {
            let is_fresh = !self.logins.fresh.is_empty();
            let Some(mut check) = self
                .logins
                .fresh
                .pop_front()
                .or_else(|| self.logins.hashing.pop_front())
            else {
                return;
            };
            budget.spend(HASH_SLICE_COST);
            let (connection, hashing) = (check.connection, &mut self.logins.hashing);
            let outcome = match self.users.advance(&mut check.password) {
                Some(Ok(account)) => match self.logins.operators.get_mut(&connection) {
                    Some(outcome) => {
                        *outcome = Some(Ok(Operator::of(&account)));
                        continue;
                    }
                    None => self.claim(connection, check.login, Some(account), now),
                },
                Some(Err(LoginFailed)) => {
                    self.logins.note_failure(&check.login, now);
                    Err(RefusalKind::Security.because(LoginFailed.to_string()))
                }
                None if is_fresh => check_count(hashing.len(), MAX_WAITING, "logins under way")
                    .map(|()| {
                        hashing.push_back(check);
                        Progress::Pending
                    }),
                None => {
                    hashing.push_front(check);
                    Ok(Progress::Pending)
                }
            };
            if let Some(waiting) = self.logins.operators.get_mut(&connection) {
                *waiting = outcome.err().map(Err);
            } else if outcome != Ok(Progress::Pending) {
                self.connections
                    .notices
                    .push_back((connection, Notice::Finished(outcome.map(drop))));
            }
        }
        self.chores.soon(Chore::CheckPasswords);
    }

    pub(super) fn retry_claims(&mut self, now: Now) {
        for _ in 0..self.logins.claims.len() {
            let Some(claim) = self.logins.claims.pop_front() else {
                return;
            };
            let connection = claim.connection;
            let is_overdue = now.mono >= claim.refuse_at;
            let outcome = match self.rival(&claim.login) {
                None => {
                    self.admit(connection, claim.login, claim.account, now);
                    Ok(())
                }
                Some(holder) if is_overdue => Err(RefusalKind::InvalidClientId.because(format!(
                    "client ID {:?} is already connected{}",
                    claim.login.client_id.unwrap_or_default(),
                    from_peer(holder.login.peer),
                ))),
                Some(_) => {
                    self.logins.claims.push_back(claim);
                    continue;
                }
            };
            self.connections
                .notices
                .push_back((connection, Notice::Finished(outcome)));
        }
    }

    fn claim(
        &mut self,
        connection: ConnectionId,
        login: Login,
        account: Option<Rc<Account>>,
        now: Now,
    ) -> Result<Progress, Refusal> {
        let user = account.as_ref().map(|account| account.name.as_str());
        let earlier = login
            .reconnect_key
            .as_ref()
            .and_then(|key| self.connections.with_reconnect_key(key));
        if let Some((earlier, _)) = earlier.filter(|(_, earlier)| earlier.identity.user() == user) {
            self.evict(earlier, "the same client has connected again", now);
        }
        if self.rival(&login).is_none() {
            self.admit(connection, login, account, now);
            return Ok(Progress::Done);
        }
        check_count(
            self.logins.claims.len(),
            MAX_WAITING,
            "connections waiting for a client ID",
        )?;
        let refuse_at = now.mono.after(CLIENT_ID_GRACE);
        self.logins.claims.push_back(Claim {
            connection,
            login,
            account,
            refuse_at,
        });
        Ok(Progress::Pending)
    }

    fn is_unrestricted(&self, login: &Login) -> bool {
        let configured = || {
            Some(
                self.config
                    .client_policy(login.client_id.as_ref()?)
                    .unrestricted,
            )
        };
        login
            .unrestricted_client_id
            .or_else(configured)
            .unwrap_or(false)
    }

    fn rival(&self, login: &Login) -> Option<&Connection> {
        let holder = self.connections.holder_of(login.client_id.as_ref()?)?;
        (!self.is_unrestricted(login)).then_some(holder)
    }

    pub(super) fn admit(
        &mut self,
        id: ConnectionId,
        mut login: Login,
        account: Option<Rc<Account>>,
        now: Now,
    ) {
        let client = match &login.client_id {
            Some(client_id) => client_digest(client_id),
            None => client_digest(&format!("{} {}", now.wall.0, id.0)),
        };
        login.user = account.as_ref().map(|account| account.name.clone());
        let identity = Identity {
            account,
            digest: client | id.0 & CONNECTION_BITS,
            resends: login.resends,
        };
        let connection = Connection {
            unrestricted: self.is_unrestricted(&login),
            login,
            identity,
            since: now.wall,
            unconfirmed: Default::default(),
            consumers: Default::default(),
            blocked: Vec::new(),
            temporaries: Default::default(),
        };
        self.connections.add(id, connection);
        self.logins.admitted += 1;
        self.logins.numbers.insert(id, self.logins.admitted);
    }
}

fn from_peer(peer: Option<SocketAddr>) -> String {
    peer.map(|peer| format!(" from {peer}")).unwrap_or_default()
}
