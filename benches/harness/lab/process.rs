//! A child process with a scratch directory. Neither outlives its owner.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::Result;

const START_LIMIT: Duration = Duration::from_secs(120);
const LOG_LINES_QUOTED: usize = 10;

/// A command whose process the kernel kills if the harness dies.
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(program.as_ref());
    command.env_remove("RUST_LOG");
    command
}

pub struct Process {
    pub child: Child,
    command: Command,
    home: TempDir,
}

impl Process {
    /// Runs `command` in `home`. What it writes to standard error is its log.
    pub fn spawn(mut command: Command, home: TempDir) -> Result<Self> {
        command.current_dir(&home);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = spawn_logged(&mut command, home.path())?;
        Ok(Self {
            child,
            command,
            home,
        })
    }

    pub fn respawn(&mut self) -> Result<()> {
        self.child = spawn_logged(&mut self.command, self.home.path())?;
        Ok(())
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        Ok(self.child.wait().map(drop)?)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(log_path(self.home()))?)
    }

    /// Returns the log, once it holds `text`.
    pub fn await_log(&mut self, text: &str) -> Result<String> {
        let deadline = Instant::now() + START_LIMIT;
        loop {
            let log = self.log()?;
            if log.contains(text) {
                return Ok(log);
            }
            if self.child.try_wait()?.is_some() || Instant::now() > deadline {
                return self.explain(Err(format!("{:?} did not start", self.command).into()));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn end_of_log(&self) -> String {
        let log = self.log().unwrap_or_default();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_QUOTED)..].join("\n")
    }

    /// Adds the end of the log to a failure.
    pub fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|cause| format!("{cause}\n{}", self.end_of_log()).into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _gone_either_way = self.kill();
    }
}

fn log_path(home: &Path) -> PathBuf {
    home.join("log")
}

fn spawn_logged(command: &mut Command, home: &Path) -> Result<Child> {
    let child = command.stderr(File::create(log_path(home))?).spawn();
    Ok(child.map_err(|cause| format!("cannot run {command:?}: {cause}"))?)
}
