//! The HTTP API. Every response that a test gets is held to the OpenAPI document.

mod accidents;
mod client;
mod contract;
mod dead_letters;
mod destinations;
mod durables;
mod listings;
mod messages;
mod metrics;
#[path = "../scenario/mod.rs"]
mod scenario;
mod security;
mod slices;
#[path = "../support/mod.rs"]
mod support;
mod trace;
mod transactions;
mod truth;
