//! How a command ends when it does not succeed.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use super::terminal::Escaped;
use crate::store::StoreError;

pub(super) const USAGE_CODE: u8 = 2;

#[derive(Debug)]
pub enum Failure {
    /// The command line is wrong. Exit code 2.
    Usage(String),
    /// The work could not be done. Exit code 1.
    Failed(String),
    /// Whoever read standard output has had enough, as `head` does. Ends quietly with code 0.
    OutputClosed,
}

impl Failure {
    /// For an error in writing to standard output.
    pub fn from_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::Failed(format!("cannot write to standard output: {error}")),
        }
    }

    /// Tells the user, and gives the exit code.
    pub fn report(self, program: &str) -> ExitCode {
        let (message, code) = match self {
            Self::Usage(cause) => (
                format!("{cause}\nTry `{program} --help`."),
                ExitCode::from(USAGE_CODE),
            ),
            Self::Failed(cause) => (cause, ExitCode::FAILURE),
            Self::OutputClosed => return ExitCode::SUCCESS,
        };
        let line = format!("{program}: {}\n", Escaped::lines(&message));
        // If standard error is closed too, the exit code is all that is left to say it with.
        let _ = io::stderr().write_all(line.as_bytes());
        code
    }
}

impl From<getopts::Fail> for Failure {
    fn from(mistake: getopts::Fail) -> Self {
        Self::Usage(mistake.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Turns any error into a [`Failure`] that says what was being attempted.
pub trait Explain<T> {
    fn explain(self, attempt: impl Display) -> Result<T, Failure>;
}

impl<T, E: Display> Explain<T> for Result<T, E> {
    fn explain(self, attempt: impl Display) -> Result<T, Failure> {
        self.map_err(|cause| Failure::Failed(format!("{attempt}: {cause}")))
    }
}
