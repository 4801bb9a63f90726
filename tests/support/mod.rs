//! What the Rust integration tests share. A test binary takes it with
//! `#[path = "../support/mod.rs"] mod support;`.

// Each test binary uses a different part.
#![allow(dead_code)]

pub mod broker;
pub mod certificates;
pub mod http;
pub mod random;
pub mod stomp;

use std::time::{Duration, Instant};

/// How long a test waits for anything. Generous, for loaded machines.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` yields something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
