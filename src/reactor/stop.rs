//! Stopping: being told to, from another thread or a signal handler, and taking leave of peers.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Interest, Registry, Token};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{Ending, Handler, Reactor};
use crate::store::Revision;

/// Stops a running broker. It can be cloned, and sent to other threads.
#[derive(Clone, Debug)]
pub struct StopHandle(Arc<UnixStream>);

impl StopHandle {
    /// Asks the broker to stop, and returns at once. Asking again, or too late, does nothing.
    pub fn stop(&self) {
        // The write fails only if the broker is gone, or has unread requests to stop already.
        let _ = self.0.as_ref().write(&[0]);
    }
}

/// A socket pair: a byte written to one end wakes the poll at the other.
pub(super) struct Signal {
    handle: StopHandle,
    polled_end: mio::net::UnixStream,
    is_raised: bool,
}

impl Signal {
    pub fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let (mut polled_end, written_end) = mio::net::UnixStream::pair()?;
        registry.register(&mut polled_end, token, Interest::READABLE)?;
        Ok(Self {
            handle: StopHandle(Arc::new(written_end.into())),
            polled_end,
            is_raised: false,
        })
    }

    pub fn note_raised(&mut self) {
        self.is_raised = true;
        while self
            .polled_end
            .read(&mut [0; 64])
            .is_ok_and(|count| count > 0)
        {}
    }
}

impl<T> Reactor<T> {
    pub fn stop_handle(&self) -> StopHandle {
        self.stop.handle.clone()
    }

    /// For the rest of the process's life, SIGINT and SIGTERM ask for a stop, and SIGHUP for a
    /// reload.
    pub fn handle_signals(&self) -> io::Result<()> {
        signal_hook::low_level::pipe::register(SIGHUP, self.reload.handle.0.try_clone()?)?;
        for signal in [SIGINT, SIGTERM] {
            signal_hook::low_level::pipe::register(signal, self.stop.handle.0.try_clone()?)?;
        }
        Ok(())
    }

    pub fn take_reload_request(&mut self) -> bool {
        std::mem::take(&mut self.reload.is_raised)
    }

    pub fn is_asked_to_stop(&self) -> bool {
        self.stop.is_raised
    }

    /// Closes the listeners and ends every connection. Nothing is written.
    pub fn end_all(&mut self, handler: &mut impl Handler<T>) {
        self.listeners.clear();
        let ids: Vec<_> = self.connections.iter().map(|(_, it)| it.id).collect();
        for id in ids {
            self.end(id, Ending::Stopping, handler);
        }
    }

    /// This is for after [`Self::end_all`] and the last flush. It writes what is left, and waits
    /// for the peers to hang up, for at most `timeout`.
    pub fn drain(mut self, timeout: Duration) -> io::Result<()> {
        let deadline = Instant::now() + timeout;
        loop {
            self.write(Revision(u64::MAX));
            match deadline.checked_duration_since(Instant::now()) {
                Some(left) if !self.connections.is_empty() => self.poll(Some(left))?,
                _ => return Ok(()),
            }
            for id in std::mem::take(&mut self.to_visit) {
                if self.take_from_queue(id).is_some() {
                    self.visit_ended(id);
                }
            }
        }
    }
}
