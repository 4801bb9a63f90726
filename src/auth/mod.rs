//! Who may log in, and what each user may do.

mod account;
mod password;

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use ring::hmac;

pub use account::{Account, Right};
use password::{Derivation, Digest, PasswordHash};
pub use password::{hash_password, hash_password_with_iterations};

use crate::{config, random};

pub const BAD_LOGIN: &str = "the user name or the password is wrong";

/// A longer password never logs in, and is not hashed.
pub const MAX_PASSWORD_BYTES: usize = 4096;

/// Says nothing of whether the name or the password was wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoginFailed;

impl fmt::Display for LoginFailed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(BAD_LOGIN)
    }
}

impl std::error::Error for LoginFailed {}

struct User {
    account: Rc<Account>,
    /// A user without one logs in only by certificate.
    hash: Option<PasswordHash>,
    /// The fingerprint of the last password that proved right.
    known_good: Cell<Option<Digest>>,
}

pub struct Users {
    by_name: HashMap<String, Rc<User>>,
    by_subject: HashMap<String, Rc<Account>>,
    /// Checked in place of an unknown user's hash, so that timing does not reveal who exists.
    decoy: PasswordHash,
    /// Random, and held only in memory.
    fingerprint_key: hmac::Key,
}

/// A login under way. Dropping it abandons the login.
pub struct PasswordCheck {
    user: Option<Rc<User>>,
    fingerprint: Digest,
    derivation: Box<Derivation>,
}

impl Users {
    pub fn new(users: &[config::User]) -> Result<Self, String> {
        let (mut by_name, mut by_subject) = (HashMap::new(), HashMap::new());
        for settings in users {
            let name = &settings.name;
            let hash = (!settings.password_hash.is_empty())
                .then(|| settings.password_hash.parse())
                .transpose();
            let user = User {
                account: Rc::new(Account::new(settings)),
                hash: hash.map_err(|cause| format!("user {name:?}: {cause}"))?,
                known_good: Cell::new(None),
            };
            by_subject.extend(
                settings
                    .certificate_subject
                    .clone()
                    .map(|subject| (subject, user.account.clone())),
            );
            by_name.insert(name.clone(), Rc::new(user));
        }
        let slowest = by_name
            .values()
            .filter_map(|user| Some(user.hash.as_ref()?.iterations))
            .max();
        Ok(Self {
            by_name,
            by_subject,
            decoy: PasswordHash::blank(slowest.unwrap_or(1)),
            fingerprint_key: hmac::Key::new(hmac::HMAC_SHA256, &random::bytes::<32>()),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn account(&self, name: &str) -> Option<Rc<Account>> {
        self.by_name.get(name).map(|user| user.account.clone())
    }

    /// The user whom a verified certificate with this subject stands for.
    pub fn certified(&self, subject: &str) -> Option<Rc<Account>> {
        self.by_subject.get(subject).cloned()
    }

    pub fn begin_login(&self, name: &str, password: &str) -> PasswordCheck {
        let (user, password) = match password.len() {
            ..=MAX_PASSWORD_BYTES => (self.by_name.get(name), password),
            _ => (None, ""),
        };
        let hash = user
            .and_then(|user| user.hash.as_ref())
            .unwrap_or(&self.decoy);
        PasswordCheck {
            user: user.cloned(),
            fingerprint: self.fingerprint(password.as_bytes()),
            derivation: Box::new(hash.begin(password)),
        }
    }

    /// Works for a fraction of a millisecond, and gives `None` if there is more to do.
    ///
    /// Once a password has proved right, every check of it ends at its next call. So the
    /// logins of a connection pool cost one hash in all if the oldest check is advanced first.
    pub fn advance(&self, check: &mut PasswordCheck) -> Option<Result<Rc<Account>, LoginFailed>> {
        if let Some(user) = &check.user
            && user.known_good.get() == Some(check.fingerprint)
            && self
                .by_name
                .get(&user.account.name)
                .is_some_and(|current| Rc::ptr_eq(current, user))
        {
            return Some(Ok(user.account.clone()));
        }
        let derived = self.fingerprint(&check.derivation.advance()?);
        // The users may have been reloaded since the check began.
        let current = check
            .user
            .as_ref()
            .and_then(|user| self.by_name.get(&user.account.name));
        let is_right = |user: &&Rc<User>| {
            user.hash
                .as_ref()
                .is_some_and(|hash| derived == self.fingerprint(&hash.digest))
        };
        let Some(user) = current.filter(is_right) else {
            return Some(Err(LoginFailed));
        };
        user.known_good.set(Some(check.fingerprint));
        Some(Ok(user.account.clone()))
    }

    /// Nobody outside can predict a fingerprint, so the time to compare two gives nothing away.
    fn fingerprint(&self, secret: &[u8]) -> Digest {
        password::sign(&self.fingerprint_key, secret)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(name: &str, password: &str) -> config::User {
        config::User {
            name: name.into(),
            password_hash: hash_password_with_iterations(password, 2000),
            ..config::User::default()
        }
    }

    fn users() -> Users {
        Users::new(&[user("app", "sésame"), user("guest", "")]).unwrap()
    }

    /// Who logged in, and in how many slices.
    fn finish(users: &Users, mut check: PasswordCheck) -> (Option<String>, usize) {
        let outcome = (1..).find_map(|slices| Some((users.advance(&mut check)?, slices)));
        let (account, slices) = outcome.unwrap();
        (account.ok().map(|account| account.name.clone()), slices)
    }

    fn log_in(users: &Users, name: &str, password: &str) -> (Option<String>, usize) {
        finish(users, users.begin_login(name, password))
    }

    #[test]
    fn every_failure_takes_as_many_slices_as_a_first_success() {
        let users = users();
        let (name, slices) = log_in(&users, "app", "sésame");
        assert_eq!(name.as_deref(), Some("app"));
        assert!(slices > 1);
        let too_long = "a".repeat(MAX_PASSWORD_BYTES + 1);
        for (name, password) in [
            ("app", "sesame"),
            ("app", "sesame"),
            ("app", ""),
            ("guest", "sésame"),
            ("guest", &too_long),
            ("App", "sésame"),
            ("nobody", ""),
        ] {
            assert_eq!(log_in(&users, name, password), (None, slices), "{name}");
        }
    }

    #[test]
    fn a_password_that_proved_right_needs_no_second_hash() {
        let users = users();
        let waiting = users.begin_login("app", "sésame");
        log_in(&users, "app", "sésame");
        log_in(&users, "app", "wrong");
        let at_once = (Some("app".to_owned()), 1);
        assert_eq!(finish(&users, waiting), at_once);
        assert_eq!(log_in(&users, "app", "sésame"), at_once);
    }

    #[test]
    fn a_bad_definition_names_the_user_but_not_the_secret() {
        let mut plain = user("app", "");
        plain.password_hash = "sesame".into();
        let error = Users::new(&[plain]).err().unwrap();
        assert!(error.contains("\"app\"") && !error.contains("sesame"));
    }
}
