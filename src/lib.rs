//! Restante is a message broker for durable topic subscriptions. It speaks ActiveMQ's OpenWire,
//! STOMP, AMQP 1.0 and MQTT.
//!
//! This library runs a broker inside another program. It starts no thread and handles no signal:
//! the caller supplies the one thread that the broker needs.
//!
//! ```
//! let server = restante::Server::bind(
//!     r#"
//!     memory = true
//!     listen = "127.0.0.1:0"
//!     http = "127.0.0.1:0"
//!     "#,
//! )?;
//! let address = server.client_addresses()[0];
//! let handle = server.stop_handle();
//! let running = std::thread::spawn(move || server.run());
//!
//! let _client = std::net::TcpStream::connect(address)?;
//!
//! handle.stop();
//! running.join().unwrap()?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! [`Server`] and [`StopHandle`] are the whole stable API. The hidden modules are public for the
//! project's own tools, tests and benchmarks, and may change in any release.

#[doc(hidden)]
pub mod admin;
#[doc(hidden)]
pub mod auth;
#[doc(hidden)]
pub mod bridge;
#[doc(hidden)]
pub mod broker;
#[doc(hidden)]
pub mod budget;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod message;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod reactor;
#[doc(hidden)]
pub mod selector;
mod server;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod time;

pub use reactor::StopHandle;
pub use server::Server;
