//! The broker's rules, without sockets.

mod abandoned;
mod clock_steps;
mod destinations;
mod durables;
mod expiry;
mod guards;
mod limits;
mod medley;
mod model;
mod plain;
#[path = "../support/random.rs"]
mod random;
mod random_walk;
mod retention;
mod rivals;
#[path = "../scenario/mod.rs"]
mod scenario;
mod schedule;
mod transactions;
