//! The real sockets, as the broker's turn sees them.

use std::time::{Duration, Instant};

use super::connection::ConnectionState;
use super::handler::{ConnectionHandler, Services};
use crate::broker::{Broker, ConnectionId, Event, EventSink, Network};
use crate::reactor::{Intake, Reactor, SocketId};
use crate::store::Revision;
use crate::time::{Moment, Now};

/// On a drive that flushes within `QUICK_FLUSH`, a batch of this size waits for no more publishers.
/// Its flush costs by the byte, and the rest are better read beside it.
const FULL_BATCH: usize = 64 << 10;
const QUICK_FLUSH: Duration = Duration::from_micros(800);

pub(super) struct Sockets {
    pub reactor: Reactor<ConnectionState>,
    pub services: Services,
    /// When the flush under way started, and what was durable then.
    flush_started: Option<Instant>,
    durable: Revision,
    last_flush: Duration,
}

impl Sockets {
    pub fn new(reactor: Reactor<ConnectionState>, services: Services) -> Self {
        Self {
            reactor,
            services,
            flush_started: None,
            durable: Revision::default(),
            last_flush: Duration::ZERO,
        }
    }

    /// Whether connections wait for a congestion that has cleared.
    pub fn can_resume_throttled(&self, broker: &Broker) -> bool {
        !self.services.throttled.is_empty() && !broker.store().is_congested()
    }
}

impl EventSink for Sockets {
    fn has_room(&mut self, connection: ConnectionId) -> bool {
        let id = SocketId(connection.0);
        self.reactor.has_room(id)
            && self
                .reactor
                .state(id)
                .and_then(ConnectionState::driver)
                .is_some_and(|driver| driver.session.has_room())
    }

    fn send(&mut self, connection: ConnectionId, event: Event<'_>, fence: Revision) {
        let is_finished = matches!(event, Event::Finished(_) | Event::Resolved(..));
        self.reactor
            .deliver(SocketId(connection.0), |state, controls| {
                let Some(driver) = state.driver() else { return };
                driver.on_event(event, fence, &mut controls.output);
                if is_finished
                    || controls.intake == Intake::Open
                        && driver.session.deadline() == Moment::ORIGIN
                {
                    controls.intake = Intake::Busy;
                }
            });
    }
}

impl Network for Sockets {
    fn read(&mut self, broker: &mut Broker, now: Now) {
        if self.can_resume_throttled(broker) {
            for id in self.services.throttled.drain(..) {
                self.reactor
                    .update(id, |_, controls| controls.intake = Intake::Busy);
            }
        }
        self.reactor.read(&mut ConnectionHandler {
            services: &mut self.services,
            broker,
            now,
        });
        while let Some(id) = self.services.admission.next_idle_to_close() {
            self.reactor
                .update(id, |_, controls| controls.output.closing = true);
        }
        self.services.dialer.run(&mut self.reactor, broker, now);
    }

    fn write(&mut self, durable: Revision) {
        if std::mem::replace(&mut self.durable, durable) < durable
            && let Some(start) = self.flush_started.take()
        {
            self.last_flush = start.elapsed();
            self.services.admin.note_flush(self.last_flush);
        }
        self.reactor.write(durable);
    }

    fn should_delay_flush(&mut self, unflushed: usize) -> bool {
        let is_full = unflushed >= FULL_BATCH && self.last_flush < QUICK_FLUSH;
        let should_delay = !is_full && self.reactor.should_delay_flush(Instant::now());
        if should_delay {
            // The publishers that are waited for may need this very core.
            std::thread::yield_now();
        }
        should_delay
    }

    fn note_flush_start(&mut self) {
        self.flush_started = Some(Instant::now());
    }
}
