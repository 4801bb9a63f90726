//! Long work is done in slices, so that it never holds the loop. A slice is measured in work and
//! not in time, so that it needs no clock and tests repeat exactly.

/// The work that may still be done in a slice. One unit is about what handling a small message
/// takes, which is under a microsecond.
#[derive(Debug)]
pub struct Budget(usize);

impl Budget {
    pub fn of(effort: usize) -> Self {
        Self(effort)
    }

    /// For work that nobody waits behind, such as start-up.
    pub fn unlimited() -> Self {
        Self(usize::MAX)
    }

    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }

    pub fn spend(&mut self, effort: usize) {
        self.0 = self.0.saturating_sub(effort);
    }

    /// Charges for one message of this size.
    pub fn spend_on_bytes(&mut self, bytes: usize) {
        self.spend(1 + bytes / 2048);
    }
}

/// How far a slice of work got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Progress {
    Done,
    /// The budget ran out first.
    More,
}

impl Progress {
    pub fn is_done(self) -> bool {
        self == Self::Done
    }
}
