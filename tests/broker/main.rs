//! The broker's rules, without sockets.

mod expiry;
mod limits;
mod plain;
mod retention;
mod rivals;
#[path = "../scenario/mod.rs"]
mod scenario;
