//! Waiting for the store's lock. Meanwhile only the HTTP port is open, and it answers only probes.

use std::io;
use std::time::{Duration, Instant};

use super::admission::Admission;
use super::connection::{ConnectionState, HTTP_TIMEOUT};
use crate::admin::standby_response;
use crate::broker::Broker;
use crate::config::Config;
use crate::protocol::{Output, http};
use crate::reactor::{Arrival, Controls, Ending, Handler, Reactor, SocketId};
use crate::store::{Revision, StoreError};
use crate::time::{Now, SystemClock};

const LOCK_INTERVAL: Duration = Duration::from_millis(200);

/// Returns `None` if the server was asked to stop first.
pub(super) fn take_over(
    config: &Config,
    reactor: &mut Reactor<ConnectionState>,
    admission: &mut Admission,
    clock: SystemClock,
) -> io::Result<Option<Broker>> {
    let mut has_waited = false;
    while !reactor.is_asked_to_stop() {
        match Broker::open(config, clock.now()) {
            Err(error)
                if matches!(
                    error.get_ref().and_then(|it| it.downcast_ref()),
                    Some(StoreError::Locked { .. })
                ) =>
            {
                if !std::mem::replace(&mut has_waited, true) {
                    log::info!("standing by: {error}");
                }
            }
            outcome => return outcome.map(Some),
        }
        let next_attempt = Instant::now() + LOCK_INTERVAL;
        while let Some(left) = next_attempt.checked_duration_since(Instant::now()) {
            reactor.poll(Some(left))?;
            reactor.read(&mut Probes {
                admission,
                now: clock.now(),
            });
            reactor.write(Revision::default());
        }
    }
    Ok(None)
}

struct Probes<'a> {
    admission: &'a mut Admission,
    now: Now,
}

impl Handler<ConnectionState> for Probes<'_> {
    fn admit(&mut self, arrival: &Arrival, controls: &mut Controls) -> Option<ConnectionState> {
        controls.deadline = Some(Instant::now() + HTTP_TIMEOUT);
        Some(ConnectionState {
            peer: arrival.peer,
            class: self.admission.admit(arrival)?,
            protocol: None,
        })
    }

    fn receive(
        &mut self,
        _: SocketId,
        _: &mut ConnectionState,
        input: &[u8],
        controls: &mut Controls,
    ) -> usize {
        http::answer_once(input, &mut controls.output, self.now, |request| {
            standby_response(request.path)
        });
        if controls.output.closing {
            input.len()
        } else {
            0
        }
    }

    fn resume_output(&mut self, _: SocketId, _: &mut ConnectionState) {}

    fn end(&mut self, id: SocketId, state: ConnectionState, _: Ending, _: &mut Output) {
        self.admission.release(id, state.class);
    }
}
