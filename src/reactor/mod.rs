//! Sockets, buffers, timers and TLS on one `mio` poll. It knows nothing of what bytes mean.

pub mod tls;
