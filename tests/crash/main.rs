//! The proof of docs/guarantees.md: crashes, damage and full disks, simulated and real.

#[path = "../scenario/mod.rs"]
mod scenario;
#[path = "../support/mod.rs"]
mod support;

mod damage;
mod disk;
mod first_start;
mod power;
mod real_disk;
mod sessions;
mod simulation;
mod stalls;
mod stories;

/// A number from the environment.
fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is not a number")),
    )
}

/// How many messages make a huge backlog.
fn backlog() -> u64 {
    setting("RESTANTE_BACKLOG").unwrap_or(100_000)
}
