//! `restante publish`, `subscribe` and `admin`, run against the built broker.

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod connecting;
mod publish;
mod subscribe;

use std::io::Write;
use std::process::{Child, Command, Output, Stdio};

use support::broker::{BINARY, Broker};
use support::{assert_contains, wait_for};

/// A command that finds its broker through the environment. The words are split on spaces.
fn restante(broker: &Broker, words: &str) -> Command {
    let mut command = Command::new(BINARY);
    command
        .args(words.split(' '))
        .env_clear()
        .env("RESTANTE_URL", format!("tcp://{}", broker.address))
        .env("RESTANTE_ADMIN_URL", format!("http://{}", broker.http))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

trait Run {
    fn with_input(&mut self, input: &[u8]) -> Output;

    /// Returns what it printed.
    #[track_caller]
    fn succeeds(&mut self) -> String {
        String::from_utf8(printed(self.with_input(b""))).unwrap()
    }

    #[track_caller]
    fn fails(&mut self, code: i32, complaint: &str) {
        assert_failed(&self.with_input(b""), code, complaint);
    }
}

impl Run for Command {
    fn with_input(&mut self, input: &[u8]) -> Output {
        let mut child = self.spawn().unwrap();
        // A command that fails need not read all of its input.
        let _ = child.stdin.take().unwrap().write_all(input);
        finish(child)
    }
}

/// Waits for the child to exit by itself, reading its output meanwhile.
fn finish(child: Child) -> Output {
    let reader = std::thread::spawn(|| child.wait_with_output().unwrap());
    wait_for("the command to end", || reader.is_finished().then_some(()));
    reader.join().unwrap()
}

/// The standard output of a command that has succeeded without a remark.
#[track_caller]
fn printed(output: Output) -> Vec<u8> {
    let remarks = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), &*remarks), (Some(0), ""));
    output.stdout
}

#[track_caller]
fn assert_failed(output: &Output, code: i32, complaint: &str) {
    assert_contains(&String::from_utf8_lossy(&output.stderr), complaint);
    assert_eq!(output.status.code(), Some(code));
}

fn next_as_json(broker: &Broker, destination: &str) -> serde_json::Value {
    let mut subscribe = restante(broker, "subscribe --json --count 1");
    serde_json::from_str(&subscribe.arg(destination).succeeds()).unwrap()
}
