//! The console's logins. A session is a bearer token, which a browser never sends by itself, so
//! another site cannot use it.

use std::collections::BTreeMap;
use std::time::Duration;

use ring::digest::{SHA256, digest};
use serde_json::json;

use super::call::Call;
use super::task::{Outcome, done, reply};
use crate::broker::Broker;
use crate::broker::operator::Slice;
use crate::time::Moment;

const LIFETIME: Duration = Duration::from_hours(12);
/// A further login ends the user's oldest session.
const MAX_PER_USER: usize = 100;

struct LoginToken {
    user: String,
    /// A new password ends the sessions that the old one began.
    password_hash: String,
    ends: Moment,
}

/// They are filed under the digests of their tokens, so that the time of a look-up tells nothing.
#[derive(Default)]
pub struct LoginTokens(BTreeMap<Vec<u8>, LoginToken>);

impl LoginTokens {
    pub fn user_of(&self, token: &str, broker: &Broker, now: Moment) -> Option<String> {
        let session = self
            .0
            .get(&digest_of(token))
            .filter(|session| now < session.ends)?;
        (password_hash(broker, &session.user) == Some(&session.password_hash))
            .then(|| session.user.clone())
    }

    fn begin(&mut self, user: &str, broker: &Broker, now: Moment) -> String {
        self.0.retain(|_, session| now < session.ends);
        let own: Vec<_> = self
            .0
            .iter()
            .filter(|(_, it)| it.user == user)
            .map(|(key, it)| (it.ends, key.clone()))
            .collect();
        if let Some((_, oldest)) = own.iter().min().filter(|_| own.len() >= MAX_PER_USER) {
            self.0.remove(oldest);
        }
        let token = hex::encode(crate::random::bytes::<32>());
        let password_hash = password_hash(broker, user).unwrap_or_default().to_owned();
        self.0.insert(
            digest_of(&token),
            LoginToken {
                user: user.into(),
                password_hash,
                ends: now.after(LIFETIME),
            },
        );
        token
    }
}

/// A broker without users gives no token, and a token gives no further one.
pub fn log_in(call: &Call, slice: &mut Slice<'_>) -> Outcome {
    let begin = |user| {
        call.shared
            .sessions
            .borrow_mut()
            .begin(user, slice.broker(), slice.now().mono)
    };
    let token = call
        .token
        .map(str::to_owned)
        .or_else(|| call.operator.user().map(begin));
    reply(&json!({ "token": token, "user": call.operator.user() }))
}

pub fn log_out(call: &Call, _: &mut Slice<'_>) -> Outcome {
    if let Some(token) = call.token {
        call.shared
            .sessions
            .borrow_mut()
            .0
            .remove(&digest_of(token));
    }
    done()
}

fn password_hash<'a>(broker: &'a Broker, user: &str) -> Option<&'a str> {
    broker
        .config()
        .users
        .iter()
        .find(|it| it.name == user)
        .map(|it| it.password_hash.as_str())
}

fn digest_of(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().to_vec()
}
