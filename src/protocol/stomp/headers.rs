//! Reads a client's header values, and words the refusal when one is missing or wrong.

use std::str::FromStr;

use super::frame::Frame;
use crate::broker::{Refusal, RefusalKind};

/// For the names that a session keeps: subscription ids, transactions and temporary aliases.
const MAX_NAME_BYTES: usize = 1024;

pub fn invalid(reason: impl Into<String>) -> Refusal {
    RefusalKind::Invalid.because(reason)
}

/// `value` is that of the header `name`.
#[inline]
pub fn number<T: FromStr>(name: &str, value: Option<&str>) -> Result<Option<T>, Refusal> {
    let parse = |text: &str| {
        let refuse = |_| invalid(format!("{name} is not a whole number in range: {text:?}"));
        text.trim_ascii().parse().map_err(refuse)
    };
    value.map(parse).transpose()
}

/// A copy of a name that the session has to remember.
pub fn kept_name(what: &str, name: &str) -> Result<String, Refusal> {
    if name.len() > MAX_NAME_BYTES {
        let reason = format!("{what} exceeds the limit of {MAX_NAME_BYTES} bytes");
        return Err(invalid(reason));
    }
    Ok(name.to_owned())
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub(super) fn required(&self, name: &str) -> Result<&'a str, Refusal> {
        self.header(name).ok_or_else(|| self.lacks(name))
    }

    pub(super) fn lacks(&self, name: &str) -> Refusal {
        invalid(format!("{} needs the header {name}", self.command))
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        number(name, self.header(name))
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.header(name)
            .is_some_and(|value| value.trim_ascii().eq_ignore_ascii_case("true"))
    }

    /// A header that takes the same words as a setting, which `parse` reads.
    pub(super) fn setting<T>(
        &self,
        name: &str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Refusal> {
        let value = self.header(name).map(parse).transpose();
        value.map_err(|cause| invalid(format!("{name}: {cause}")))
    }
}
