//! AMQP's errors, with the conditions from which clients make the right exceptions.

use super::codec::{ERROR, Writer};
use crate::broker::{Refusal, RefusalKind};
use crate::message::encoding::Malformed;

/// An error has to fit the smallest frame that a peer may ask for.
const MAX_DESCRIPTION_BYTES: usize = 320;

#[derive(Clone, Debug)]
pub struct Error {
    pub condition: &'static str,
    pub description: String,
    /// This is the field of `open` that is at fault.
    invalid_field: Option<&'static str>,
}

impl Error {
    pub fn new(condition: &'static str, description: impl Into<String>) -> Self {
        Self {
            condition,
            description: description.into(),
            invalid_field: None,
        }
    }

    /// The peer has sent a frame that does not fit the state of its connection.
    pub fn out_of_turn(description: impl Into<String>) -> Self {
        Self::new("amqp:illegal-state", description)
    }

    pub fn invalid(description: impl Into<String>) -> Self {
        Self::new("amqp:invalid-field", description)
    }

    pub fn over_limit(limit: usize, what: &str) -> Self {
        Self::new(
            "amqp:resource-limit-exceeded",
            format!("the limit of {limit} {what} is reached"),
        )
    }

    pub fn write<'a, 'b>(writer: &'a mut Writer<'b>, error: &Self) -> &'a mut Writer<'b> {
        let description =
            &error.description[..error.description.floor_char_boundary(MAX_DESCRIPTION_BYTES)];
        writer.described(ERROR).list(|fields| {
            fields.symbol(error.condition).string(description);
            if let Some(field) = error.invalid_field {
                fields.map(|info| _ = info.symbol("invalid-field").symbol(field));
            }
        })
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Self::new("amqp:decode-error", malformed.to_string())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let condition = match refusal.kind {
            RefusalKind::InvalidClientId | RefusalKind::InvalidSelector => "amqp:invalid-field",
            RefusalKind::InvalidDestination => "amqp:not-found",
            RefusalKind::Security => "amqp:unauthorized-access",
            RefusalKind::NoRoom => "amqp:resource-limit-exceeded",
            // Qpid JMS takes `amqp:transaction:rollback` to mean that the outcome is in doubt.
            RefusalKind::RolledBack => "amqp:precondition-failed",
            RefusalKind::UnknownTransaction => "amqp:transaction:unknown-id",
            RefusalKind::IllegalState => "amqp:illegal-state",
            RefusalKind::InUse => "amqp:resource-locked",
            RefusalKind::Invalid => "amqp:not-allowed",
        };
        let invalid_field =
            (refusal.kind == RefusalKind::InvalidClientId).then_some("container-id");
        Self {
            invalid_field,
            ..Self::new(condition, refusal.reason)
        }
    }
}
