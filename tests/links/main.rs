//! Links between real processes on loopback. The tests that need ActiveMQ or NATS are left to
//! `tests/run links`.

#[path = "../support/mod.rs"]
mod support;

mod activemq;
mod backbone;
mod cable;
mod connecting;
mod fixtures;
mod load;
mod members;
mod operating;
mod pulls;
mod typed;
