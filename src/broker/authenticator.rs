//! Checks passwords, a slice at a time, so that a slow hash holds up nobody.

use std::collections::VecDeque;
use std::rc::Rc;

use super::limits::check_count;
use super::{ConnectionId, Refusal, RefusalKind};
use crate::auth::{Account, PasswordCheck, Users};
use crate::budget::Budget;

pub const MAX_WAITING: usize = 4096;
/// What one slice of a password hash takes from the budget.
const HASH_SLICE_COST: usize = 256;

pub struct Authenticator {
    users: Users,
    /// Each of these gets one slice first, which is all that a password needs that is already
    /// known to be right.
    fresh: VecDeque<(ConnectionId, PasswordCheck)>,
    hashing: VecDeque<(ConnectionId, PasswordCheck)>,
}

impl Authenticator {
    pub fn new(users: Users) -> Self {
        Self {
            users,
            fresh: VecDeque::new(),
            hashing: VecDeque::new(),
        }
    }

    pub fn users(&self) -> &Users {
        &self.users
    }

    pub fn replace_users(&mut self, users: Users) {
        self.users = users;
    }

    pub fn is_idle(&self) -> bool {
        self.fresh.is_empty() && self.hashing.is_empty()
    }

    pub fn begin(
        &mut self,
        connection: ConnectionId,
        user: Option<&str>,
        password: &str,
    ) -> Result<(), Refusal> {
        let Some(user) = user.filter(|user| !user.is_empty()) else {
            return Err(
                RefusalKind::Security.because("this broker needs a user name and a password")
            );
        };
        check_count(self.fresh.len(), MAX_WAITING, "logins under way")?;
        self.fresh
            .push_back((connection, self.users.begin_login(user, password)));
        Ok(())
    }

    pub fn abandon(&mut self, connection: ConnectionId) {
        self.fresh.retain(|(id, _)| *id != connection);
        self.hashing.retain(|(id, _)| *id != connection);
    }

    /// The next check that comes to an end within the budget.
    pub fn next_outcome(
        &mut self,
        budget: &mut Budget,
    ) -> Option<(ConnectionId, Result<Rc<Account>, Refusal>)> {
        while !budget.is_spent() {
            let is_fresh = !self.fresh.is_empty();
            let (connection, mut check) = self
                .fresh
                .pop_front()
                .or_else(|| self.hashing.pop_front())?;
            budget.spend(HASH_SLICE_COST);
            match self.users.advance(&mut check) {
                Some(outcome) => {
                    let outcome = outcome
                        .map_err(|failure| RefusalKind::Security.because(failure.to_string()));
                    return Some((connection, outcome));
                }
                None if !is_fresh => self.hashing.push_front((connection, check)),
                None => match check_count(self.hashing.len(), MAX_WAITING, "logins under way") {
                    Ok(()) => self.hashing.push_back((connection, check)),
                    Err(refusal) => return Some((connection, Err(refusal))),
                },
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::hash_password_with_iterations;
    use crate::config::User;

    #[test]
    fn a_password_known_to_be_right_does_not_wait_behind_wrong_ones() {
        let password_hash = hash_password_with_iterations("right", 5000);
        let users = Users::new(&[User {
            name: "app".into(),
            password_hash,
            ..User::default()
        }]);
        let mut authenticator = Authenticator::new(users.unwrap());
        let mut finish_in_order = |passwords: &[&str]| {
            for (id, password) in (0..).zip(passwords) {
                authenticator
                    .begin(ConnectionId(id), Some("app"), password)
                    .unwrap();
            }
            let outcomes =
                std::iter::from_fn(|| authenticator.next_outcome(&mut Budget::unlimited()));
            outcomes
                .map(|(id, outcome)| (id.0, outcome.is_ok()))
                .collect::<Vec<_>>()
        };
        assert_eq!(finish_in_order(&["right"]), [(0, true)]);
        assert_eq!(
            finish_in_order(&["wrong", "right"]),
            [(1, true), (0, false)]
        );
    }
}
