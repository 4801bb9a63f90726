//! The event loop. A ready connection gets one read, and one write of all that follows from it.

use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use slab::Slab;

use super::PATIENCE;
use super::checks::Order;
use super::dialect::{Dialect, Endpoint, Incoming};
use super::link::{Link, Socket};
use super::topic::Topic;
use crate::Result;

const METRONOME: Token = Token(usize::MAX);

pub enum Role {
    Publisher { topic: usize, index: usize },
    Subscriber { topic: usize, order: Order },
    Bystander,
}

struct Connection {
    link: Link,
    dialect: &'static dyn Dialect,
    role: Role,
}

pub struct Pump {
    pub topics: Vec<Topic>,
    connections: Slab<Connection>,
    poll: Poll,
    events: Events,
    /// Wakes the loop at a fixed rate, since a poll's own timeout counts whole milliseconds.
    metronome: OwnedFd,
    /// Connections that are owed another read.
    ready: Vec<usize>,
    unanswered: usize,
}

impl Pump {
    pub fn new() -> Result<Self> {
        let poll = Poll::new()?;
        let metronome = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let source = &mut SourceFd(&metronome.as_raw_fd());
        poll.registry()
            .register(source, METRONOME, Interest::READABLE)?;
        Ok(Self {
            topics: Vec::new(),
            connections: Slab::new(),
            poll,
            events: Events::with_capacity(256),
            metronome,
            ready: Vec::new(),
            unanswered: 0,
        })
    }

    /// Returns once it is logged in.
    pub fn connect(&mut self, endpoint: &Endpoint, client: &str, role: Role) -> Result<usize> {
        let (mut link, dialect) = (Link::open(endpoint)?, endpoint.dialect);
        let key = self.connections.vacant_key();
        let interest = Interest::READABLE | Interest::WRITABLE;
        let registry = self.poll.registry();
        registry.register(&mut link.socket, Token(key), interest)?;
        self.connections.insert(Connection {
            link,
            dialect,
            role,
        });
        self.ask(key, [dialect.log_in(client)])?;
        Ok(key)
    }

    /// Returns once the broker has let go of the client ID.
    pub fn disconnect(&mut self, key: usize) -> Result<()> {
        self.ask(key, [self.connections[key].dialect.log_out()])?;
        self.connections.remove(key);
        self.ready.retain(|ready| *ready != key);
        Ok(())
    }

    pub fn drop_connections(&mut self) {
        self.connections.clear();
        self.ready.clear();
    }

    /// Returns once all are answered.
    pub fn ask(&mut self, key: usize, requests: impl IntoIterator<Item = Vec<u8>>) -> Result<()> {
        self.request(key, requests)?;
        self.run_until(|pump| pump.unanswered == 0)
    }

    /// Returns once the broker has worked through all that these connections have sent.
    pub fn pass_barrier(&mut self, keys: impl IntoIterator<Item = usize>) -> Result<()> {
        for key in keys {
            self.request(key, [self.connections[key].dialect.barrier()])?;
        }
        self.run_until(|pump| pump.unanswered == 0)
    }

    /// `None` stops it.
    pub fn set_metronome(&self, interval: Option<Duration>) -> Result<()> {
        let interval = interval.unwrap_or_default().try_into()?;
        let setting = Itimerspec {
            it_interval: interval,
            it_value: interval,
        };
        time::timerfd_settime(&self.metronome, TimerfdTimerFlags::empty(), &setting)?;
        Ok(())
    }

    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        loop {
            self.send_what_is_due()?;
            if is_done(self) {
                return Ok(());
            }
            self.wait()?;
            let mut ready = std::mem::take(&mut self.ready);
            for key in ready.drain(..) {
                if self.serve(key)? == Socket::MayHoldMore {
                    self.ready.push(key);
                }
            }
            ready.append(&mut self.ready);
            self.ready = ready;
        }
    }

    fn request(&mut self, key: usize, requests: impl IntoIterator<Item = Vec<u8>>) -> Result<()> {
        let link = &mut self.connections[key].link;
        for request in requests {
            link.output.extend(request);
            self.unanswered += 1;
        }
        link.write()
    }

    fn send_what_is_due(&mut self) -> Result<()> {
        for topic in self.topics.iter_mut().filter(|it| it.phase.is_some()) {
            for index in 0..topic.publishers.len() {
                let link = &mut self.connections[topic.publishers[index].connection].link;
                let waiting = link.output.len();
                topic.send(index, Instant::now(), &mut link.output);
                if link.output.len() > waiting {
                    link.write()?;
                }
            }
        }
        Ok(())
    }

    /// It sleeps instead of spinning, which leaves a peer with many threads every core.
    fn wait(&mut self) -> Result<()> {
        let is_idle = self.ready.is_empty();
        let timeout = if is_idle { PATIENCE } else { Duration::ZERO };
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        if is_idle && self.events.is_empty() {
            return Err(self.describe_silence().into());
        }
        for event in &self.events {
            match event.token() {
                METRONOME => _ = rustix::io::read(&self.metronome, &mut [0; 8])?,
                Token(key) if self.ready.contains(&key) => {}
                Token(key) => self.ready.push(key),
            }
        }
        Ok(())
    }

    fn serve(&mut self, key: usize) -> Result<Socket> {
        let Connection {
            link,
            dialect,
            role,
        } = &mut self.connections[key];
        let state = link.read()?;
        let now = Instant::now();
        let mut consumed = 0;
        while let Some((incoming, length)) = dialect.parse(&link.input[consumed..])? {
            consumed += length;
            match (incoming, &mut *role) {
                (Incoming::Delivery { body, ack }, Role::Subscriber { topic, order }) => {
                    self.topics[*topic].deliver(body, order, now)?;
                    if let Some(ack) = ack {
                        dialect.write_ack(ack, &mut link.output);
                    }
                }
                (Incoming::Confirmations(count), Role::Publisher { topic, index }) => {
                    (0..count).try_for_each(|_| self.topics[*topic].confirm(*index, now))?;
                }
                (Incoming::Answer, _) if self.unanswered > 0 => self.unanswered -= 1,
                (Incoming::Chatter { reply }, _) => link.output.extend_from_slice(reply),
                _ => return Err("a connection got a frame that it had not asked for".into()),
            }
        }
        link.input.drain(..consumed);
        if let Role::Publisher { topic, index } = *role {
            self.topics[topic].send(index, Instant::now(), &mut link.output);
        }
        link.write()?;
        Ok(state)
    }

    fn describe_silence(&self) -> String {
        let total = |count: fn(&Topic) -> u64| self.topics.iter().map(count).sum::<u64>();
        format!(
            "the broker was silent for {PATIENCE:?} after {} messages, \
             owing {} confirmations, {} deliveries and {} answers",
            total(|topic| topic.sent),
            total(Topic::unconfirmed),
            total(Topic::undelivered),
            self.unanswered
        )
    }
}
