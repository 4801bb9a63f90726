//! The JMS message selector language.
//!
//! A parsed selector is a tree kept in a few flat arrays. Chains of one precedence are one node,
//! so only real nesting makes it deeper, and [`MAX_NESTING`] bounds every recursion.

mod datum;
mod evaluate;
mod headers;
mod index;
mod lexer;
mod like;
mod parser;
#[cfg(test)]
mod tests;
mod tree;

use std::fmt;

pub use index::SelectorIndex;

use crate::message::{Address, Message};

pub const MAX_SELECTOR_BYTES: usize = 64 << 10;
/// Of parentheses, `NOT`s and signs.
pub const MAX_NESTING: usize = 128;
/// Of `LIKE` patterns with text between two `%`, each of which may read a whole property.
pub const MAX_SEARCHING_PATTERNS: usize = 256;

/// How ActiveMQ lets a selector ask for `converts_text` itself.
const CONVERSION_PREFIX: &str = "convert_string_expressions:";

/// Selectors that differ only in spacing, letter case of keywords or redundant parentheses are
/// equal.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector {
    tree: tree::Tree,
    converts_text: bool,
}

impl Selector {
    /// A blank `text` matches every message. With `converts_text`, as STOMP needs it, a string
    /// is read as a number or a boolean wherever one is expected.
    pub fn parse(text: &str, converts_text: bool) -> Result<Self, SelectorError> {
        if text.len() > MAX_SELECTOR_BYTES {
            let cause = format!("it is longer than the limit of {MAX_SELECTOR_BYTES} bytes");
            let position = None;
            return Err(SelectorError { cause, position });
        }
        let unprefixed = text.strip_prefix(CONVERSION_PREFIX);
        let tree = lexer::tokens(unprefixed.unwrap_or(text)).and_then(parser::parse);
        let tree = tree.map_err(|Fault { cause, remaining }| {
            let read = &text[..text.len() - remaining];
            let position = (remaining > 0).then(|| read.chars().count() + 1);
            SelectorError { cause, position }
        })?;
        Ok(Self {
            tree,
            converts_text: converts_text || unprefixed.is_some(),
        })
    }

    /// True only if the selector is true of the message, not if it is false or unknown.
    pub fn matches(
        &self,
        message: &Message<'_>,
        kept_in: Option<Address<&str>>,
        redeliveries: u32,
    ) -> bool {
        let headers = headers::Headers::new(message, kept_in, redeliveries);
        evaluate::matches(self, &headers, message.properties)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SelectorError {
    cause: String,
    /// In characters, from 1.
    position: Option<usize>,
}

impl fmt::Display for SelectorError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("invalid selector")?;
        if let Some(position) = self.position {
            write!(formatter, " at character {position}")?;
        }
        write!(formatter, ": {}", self.cause)
    }
}

impl std::error::Error for SelectorError {}

struct Fault {
    cause: String,
    /// The bytes from the place of the fault to the end of the selector.
    remaining: usize,
}
