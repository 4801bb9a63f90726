//! The broker's rules, without sockets.

mod abandoned;
mod clock_steps;
mod competing_consumers;
mod destinations;
mod durables;
mod expiry;
mod guards;
mod limits;
mod model;
mod non_durables;
#[path = "../support/random.rs"]
mod random;
mod random_policies;
mod random_walk;
mod retention;
mod rights;
mod room;
#[path = "../scenario/mod.rs"]
mod scenario;
mod schedule;
mod transactions;
