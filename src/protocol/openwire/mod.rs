//! OpenWire, the protocol of ActiveMQ's JMS, .NET and C++ clients.

pub mod client;
pub mod codec;
mod session;

pub use session::OpenWireSession;
