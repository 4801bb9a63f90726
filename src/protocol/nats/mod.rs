//! The client's end of a NATS connection, and as much of JetStream as a backbone needs.

pub mod codec;
pub mod jetstream;
