//! How much of a turn one connection's requests may take. The rest wait for the next.

use super::Output;

/// A small request can have a large answer, and unread answers stop the input only between turns.
const ANSWER_BYTES: usize = 256 * 1024;
const COSTLY_REQUESTS: usize = 16;

#[derive(Default)]
pub struct Share {
    written_before: usize,
    /// Those whose work grows with the broker's destinations, consumers or connections.
    pub costly_requests: usize,
}

impl Share {
    pub fn new(output: &Output) -> Self {
        Self {
            written_before: output.bytes.len(),
            costly_requests: 0,
        }
    }

    pub fn is_used_up(&self, output: &Output) -> bool {
        output.bytes.len() - self.written_before >= ANSWER_BYTES
            || self.costly_requests >= COSTLY_REQUESTS
    }
}
