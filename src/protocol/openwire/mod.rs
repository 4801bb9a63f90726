//! OpenWire, the protocol of ActiveMQ's JMS, .NET and C++ clients.

pub mod codec;
mod session;

pub use session::OpenWireSession;
