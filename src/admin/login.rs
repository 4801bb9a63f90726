//! Finds out who makes a request: by a session's token, by a password, or by a certificate.

use super::guard::{self, Credentials};
use super::{Caller, Request, Response, Shared, Status};
use crate::broker::operator::{Operator, Slice};
use crate::broker::{Login, RefusalKind};

/// `None` while the password is being checked.
pub fn operator_of(
    request: &Request<'_>,
    caller: &Caller,
    shared: &Shared,
    slice: &mut Slice<'_>,
) -> Result<Option<Operator>, Response> {
    if slice.broker().config().users.is_empty() {
        return Ok(Some(Operator::anonymous(caller.peer)));
    }
    let challenge = |cause: &str| guard::challenge(request, cause);
    let operator = match guard::credentials(request) {
        Some(Credentials::Token(token)) => {
            let user = shared
                .sessions
                .borrow()
                .user_of(token, slice.broker(), slice.now().mono);
            user.and_then(|user| slice.operator_named(&user, caller.peer))
                .ok_or_else(|| challenge("the session has ended: log in again"))?
        }
        Some(Credentials::Password { user, password }) => {
            let login = Login {
                protocol: "http",
                peer: Some(caller.peer),
                user: Some(user),
                password: Some(password),
                ..Login::default()
            };
            match slice.log_in(caller.connection, login) {
                Ok(Some(operator)) => operator,
                Ok(None) => return Ok(None),
                Err(refusal) if refusal.kind == RefusalKind::Security => {
                    return Err(challenge(&refusal.reason));
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
        None => {
            let certified = caller
                .certificate_subject
                .as_ref()
                .and_then(|subject| slice.certified_operator(subject, caller.peer));
            certified.ok_or_else(|| challenge("this broker needs a user name and a password"))?
        }
    };
    if !operator.has_any_right() {
        let user = operator.user().unwrap_or_default();
        let refusal =
            RefusalKind::Security.because(format!("user {user:?} has no admin or monitor right"));
        slice.note_refusal(&operator, &refusal);
        return Err(Response::error(Status::FORBIDDEN, &refusal.reason));
    }
    Ok(Some(operator))
}
