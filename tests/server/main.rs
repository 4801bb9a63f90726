//! The built binary, from outside: its command line, its life, its limits and its crashes.

mod careless;
mod command_line;
mod crash;
mod embedding;
mod fairness;
mod http;
mod lifecycle;
mod limits;
#[path = "../support/mod.rs"]
mod support;
mod tls;
