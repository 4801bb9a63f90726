//! Restante is a message broker for durable topic subscriptions.
//!
//! The modules are public for the project's own tools, tests and benchmarks. They are unstable.

#[doc(hidden)]
pub mod admin;
#[doc(hidden)]
pub mod auth;
#[doc(hidden)]
pub mod broker;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod message;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod reactor;
#[doc(hidden)]
pub mod selector;
