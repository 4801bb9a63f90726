//! From a request to connect to a connection: the password, then the client ID.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::authenticator::{Authenticator, MAX_WAITING};
use super::connections::{Connection, Notice};
use super::core::Core;
use super::identity::{CONNECTION_BITS, Identity, client_digest};
use super::limits::{check_count, check_name};
use super::shares::Resource;
use super::subscriptions::durables;
use super::{Completion, ConnectionId, Login, Refusal, RefusalKind, Warnings, audit, consume};
use crate::auth::{Account, Users};
use crate::budget::Budget;
use crate::time::Moment;

/// A client that closes its socket and reconnects at once may get here before its own close does.
const CLIENT_ID_GRACE: Duration = Duration::from_millis(500);

/// The reason for which a connection is closed when its client connects again.
pub const TAKEN_OVER: &str = "the same client has connected again";

/// Who waits for a password to be checked.
enum Applicant {
    Client(Login),
    Operator(Login),
}

/// A login whose password is right, and which needs its client ID.
struct Claim {
    connection: ConnectionId,
    login: Login,
    account: Option<Rc<Account>>,
    refuse_at: Moment,
}

/// The logins that are under way.
pub struct Logins {
    authenticator: Authenticator,
    applicants: BTreeMap<ConnectionId, Applicant>,
    /// The outcomes that operators' requests have yet to fetch.
    operators: BTreeMap<ConnectionId, Result<Rc<Account>, Refusal>>,
    /// Oldest first.
    claims: VecDeque<Claim>,
    failures: Warnings,
}

impl Logins {
    pub fn new(users: Users) -> Self {
        Self {
            authenticator: Authenticator::new(users),
            applicants: BTreeMap::new(),
            operators: BTreeMap::new(),
            claims: VecDeque::new(),
            failures: Warnings::default(),
        }
    }

    /// Is pending while a password is checked, or while a client ID's holder may be about to leave.
    pub fn begin(
        &mut self,
        core: &mut Core,
        connection: ConnectionId,
        mut login: Login,
    ) -> Result<Completion, Refusal> {
        if core.connections.get(connection).is_some() {
            return Err(RefusalKind::IllegalState.because("the connection has already logged in"));
        }
        if let Some(client_id) = &login.client_id {
            check_name(client_id, "client ID", RefusalKind::InvalidClientId)?;
        }
        if let Some(key) = &login.reconnect_key {
            check_name(key, "connection ID", RefusalKind::Invalid)?;
        }
        let password = login.password.take().unwrap_or_default();
        let certified = login
            .certificate_subject
            .as_ref()
            .and_then(|subject| self.users().certified(subject));
        let certified = certified.filter(|account| {
            login
                .user
                .as_ref()
                .is_none_or(|user| user.is_empty() || *user == account.name)
        });
        login.certificate_subject.take_if(|_| certified.is_none());
        if certified.is_some() || self.users().is_empty() {
            self.claim(core, connection, login, certified)?;
        } else {
            self.authenticator
                .begin(connection, login.user.as_deref(), &password)?;
            self.applicants.insert(connection, Applicant::Client(login));
        }
        let is_admitted = core.connections.get(connection).is_some();
        Ok(if is_admitted {
            Completion::Done
        } else {
            Completion::Pending
        })
    }

    /// Checks the password of an operator's request, in turn with those of clients. After a `None`,
    /// call again once [`Self::is_checking`] is false.
    pub fn log_in_operator(
        &mut self,
        connection: ConnectionId,
        mut login: Login,
    ) -> Result<Option<Rc<Account>>, Refusal> {
        if let Some(outcome) = self.operators.remove(&connection) {
            return outcome.map(Some);
        }
        let password = login.password.take().unwrap_or_default();
        self.authenticator
            .begin(connection, login.user.as_deref(), &password)?;
        self.applicants
            .insert(connection, Applicant::Operator(login));
        Ok(None)
    }

    pub fn users(&self) -> &Users {
        self.authenticator.users()
    }

    pub fn replace_users(&mut self, users: Users) {
        self.operators.clear();
        self.authenticator.replace_users(users);
    }

    pub fn is_checking(&self, connection: ConnectionId) -> bool {
        self.applicants.contains_key(&connection)
    }

    pub fn abandon(&mut self, connection: ConnectionId) {
        self.operators.remove(&connection);
        self.claims.retain(|claim| claim.connection != connection);
        if self.applicants.remove(&connection).is_some() {
            self.authenticator.abandon(connection);
        }
    }

    pub fn deadline(&self) -> Moment {
        if !self.authenticator.is_idle() {
            return Moment::ORIGIN;
        }
        self.claims
            .front()
            .map_or(Moment::NEVER, |claim| claim.refuse_at)
    }

    pub fn check_passwords(&mut self, core: &mut Core, budget: &mut Budget) {
        while let Some((connection, outcome)) = self.authenticator.next_outcome(budget) {
            let applicant = self
                .applicants
                .remove(&connection)
                .expect("each check has an applicant");
            let (Applicant::Client(login) | Applicant::Operator(login)) = &applicant;
            if let Err(refusal) = &outcome {
                audit::note_refusal(core, login.user.as_deref(), login.peer, refusal);
                let user = login.user.as_deref().unwrap_or_default();
                let (user, from) = (
                    &user[..user.floor_char_boundary(100)],
                    from_peer(login.peer),
                );
                let warning = format_args!("refused the login of user {user:?}{from}");
                self.failures.log("logins", warning, core.now);
            }
            match applicant {
                Applicant::Operator(_) => drop(self.operators.insert(connection, outcome)),
                Applicant::Client(login) => {
                    let claimed = outcome
                        .and_then(|account| self.claim(core, connection, login, Some(account)));
                    if claimed.is_err() || core.connections.get(connection).is_some() {
                        core.connections
                            .notify(connection, Notice::Finished(claimed));
                    }
                }
            }
        }
    }

    /// Admits or refuses the logins that have waited for their client IDs.
    pub fn retry_claims(&mut self, core: &mut Core) {
        for claim in std::mem::take(&mut self.claims) {
            let outcome = match obstacle(core, &claim.login) {
                None => match claim
                    .account
                    .and_then(|account| self.users().account(&account.name))
                {
                    None if !self.users().is_empty() => {
                        Err(RefusalKind::Security.because("the users have changed: log in again"))
                    }
                    account => admit(core, claim.connection, claim.login, account),
                },
                Some(holder) if core.now.mono >= claim.refuse_at => {
                    Err(in_use(&claim.login.client_id.unwrap_or_default(), holder))
                }
                Some(_) => {
                    self.claims.push_back(claim);
                    continue;
                }
            };
            core.connections
                .notify(claim.connection, Notice::Finished(outcome));
        }
    }

    /// Admits the connection, or puts it in line behind one that is in its way.
    fn claim(
        &mut self,
        core: &mut Core,
        connection: ConnectionId,
        login: Login,
        account: Option<Rc<Account>>,
    ) -> Result<(), Refusal> {
        let identity = Identity {
            account: account.clone(),
            ..Identity::default()
        };
        if let Some(client_id) = login
            .client_id
            .as_ref()
            .filter(|_| claims_client_id(core, &login))
        {
            durables::require_right_to_client_id(core, &identity, client_id).inspect_err(
                |refusal| audit::note_refusal(core, identity.user(), login.peer, refusal),
            )?;
            let holder = core.connections.holder_of(client_id);
            let has_lost_its_right = |holder: &&Connection| {
                durables::require_right_to_client_id(core, holder.identity(), client_id).is_err()
            };
            if let Some(holder) = holder.filter(has_lost_its_right).map(Connection::id) {
                core.connections.evict(
                    holder,
                    "its client ID has durable subscriptions of another user",
                );
            }
        }
        if let Some(earlier) =
            predecessor(core, &login).filter(|it| it.identity().user() == identity.user())
        {
            let (id, before) = (earlier.id(), from_peer(earlier.login().peer));
            let warning = format_args!(
                "client ID {:?}{} takes the place of its connection{before}",
                login.client_id.as_deref().unwrap_or_default(),
                from_peer(login.peer)
            );
            if !login.resends {
                self.failures.log("takeovers", warning, core.now);
            }
            core.connections.evict(id, TAKEN_OVER);
        }
        if obstacle(core, &login).is_none() {
            return admit(core, connection, login, account);
        }
        check_count(
            self.claims.len(),
            MAX_WAITING,
            "connections waiting for a client ID",
        )?;
        let refuse_at = core.now.mono.after(CLIENT_ID_GRACE);
        self.claims.push_back(Claim {
            connection,
            login,
            account,
            refuse_at,
        });
        Ok(())
    }
}

pub fn admit(
    core: &mut Core,
    id: ConnectionId,
    mut login: Login,
    account: Option<Rc<Account>>,
) -> Result<(), Refusal> {
    let client = match &login.client_id {
        Some(client_id) => client_digest(client_id),
        None => client_digest(&format!("{} {}", core.now.wall.0, id.0)),
    };
    login.user = account.as_ref().map(|account| account.name.clone());
    login.unrestricted_client_id = Some(is_unrestricted(core, &login));
    let identity = Identity {
        account,
        peer: login.peer,
        digest: client | id.0 & CONNECTION_BITS,
        resends: login.resends,
        topic_lifetime: login.topic_lifetime,
        usage: Some(Rc::default()),
    };
    // The server enforces the limit itself, on sockets, so only the user's share can refuse here.
    let in_use = core
        .connections
        .count()
        .min(core.config.limits.max_connections - 1);
    let lease = core
        .shares
        .take(&core.config, &identity, Resource::Connections, in_use, 1)?;
    core.connections
        .add(Connection::new(id, login, identity, core.now.wall, lease));
    Ok(())
}

/// For a login that left its client ID unclaimed.
pub fn claim_client_id(core: &mut Core, id: ConnectionId) -> Result<(), Refusal> {
    let connection = core.connections.logged_in(id)?;
    let login = connection.login();
    let Some(client_id) = login
        .client_id
        .clone()
        .filter(|_| login.claims_client_id_late && !is_unrestricted(core, login))
    else {
        return Ok(());
    };
    durables::require_right_to_client_id(core, connection.identity(), &client_id)?;
    core.connections
        .claim_client_id(id)
        .map_err(|holder| in_use(&client_id, holder))
}

fn in_use(client_id: &str, holder: &Connection) -> Refusal {
    RefusalKind::InvalidClientId.because(format!(
        "client ID {client_id:?} is already connected{}",
        from_peer(holder.login().peer)
    ))
}

fn claims_client_id(core: &Core, login: &Login) -> bool {
    !login.claims_client_id_late && !is_unrestricted(core, login)
}

fn is_unrestricted(core: &Core, login: &Login) -> bool {
    let configured = || {
        Some(
            core.config
                .client_policy(login.client_id.as_ref()?)
                .unrestricted,
        )
    };
    login
        .unrestricted_client_id
        .or_else(configured)
        .unwrap_or(false)
}

fn predecessor<'a>(core: &'a Core, login: &Login) -> Option<&'a Connection> {
    core.connections
        .with_reconnect_key(login.reconnect_key.as_ref()?)
}

/// The connection that has to end before this login can go ahead.
fn obstacle<'a>(core: &'a Core, login: &Login) -> Option<&'a Connection> {
    let holder = login
        .client_id
        .as_ref()
        .and_then(|id| core.connections.holder_of(id));
    let displaced =
        predecessor(core, login).filter(|earlier| core.connections.is_evicted(earlier.id()));
    holder
        .filter(|_| claims_client_id(core, login))
        .or(displaced)
}

fn from_peer(peer: Option<SocketAddr>) -> String {
    peer.map(|peer| format!(" from {peer}")).unwrap_or_default()
}

/// Gives each connection its user's present rights. One that is doing what it no longer may is
/// closed, since no protocol can be told of the end of a single consumer.
pub fn reauthorize(logins: &Logins, core: &mut Core) {
    let clients = core.connections.from(ConnectionId(0)).filter(|it| {
        !core
            .consumers
            .of_connection(it.id())
            .any(|it| it.role().is_link())
    });
    let clients = clients.map(|it| {
        (
            it.id(),
            it.identity().clone(),
            it.login().certificate_subject.clone(),
        )
    });
    for (id, identity, subject) in Vec::from_iter(clients) {
        let account = match subject {
            Some(subject) => logins
                .users()
                .certified(&subject)
                .filter(|it| Some(it.name.as_str()) == identity.user()),
            None => identity
                .user()
                .and_then(|name| logins.users().account(name)),
        };
        if account.is_none() && !logins.users().is_empty() {
            core.connections.evict(
                id,
                "its login is no longer valid, since the users have changed",
            );
        } else if account != identity.account {
            let identity = Rc::new(Identity {
                account,
                ..Identity::clone(&identity)
            });
            core.connections.set_identity(id, identity.clone());
            if let Err(refusal) = consume::reauthorize(core, id, &identity) {
                audit::note_refusal(core, identity.user(), identity.peer, &refusal);
                core.connections.evict(id, refusal.reason);
            }
        }
    }
}
