//! A connection that sends whatever frames a workload writes for it, and counts what comes back.

use rustix::event::{PollFd, PollFlags, poll};

use super::PATIENCE;
use super::dialect::{Dialect, Endpoint, Incoming};
use super::link::Link;
use crate::Result;

pub struct Script {
    link: Link,
    dialect: &'static dyn Dialect,
    answers: usize,
    confirmations: u64,
    /// For each delivery, what its ack has to name.
    pub deliveries: Vec<Vec<u8>>,
}

impl Script {
    pub fn connect(at: &Endpoint, client: &str) -> Result<Self> {
        let mut script = Self {
            link: Link::open(at)?,
            dialect: at.dialect,
            answers: 0,
            confirmations: 0,
            deliveries: Vec::new(),
        };
        script.ask(at.dialect.log_in(client))?;
        Ok(script)
    }

    /// Sends frames that have one answer among them, and waits for it.
    pub fn ask(&mut self, frames: impl AsRef<[u8]>) -> Result<()> {
        self.link.output.extend_from_slice(frames.as_ref());
        let before = self.answers;
        self.run_until(|script| script.answers > before)
    }

    /// Sends frames that have no answer, and waits until the broker has worked through them.
    pub fn tell(&mut self, frames: impl AsRef<[u8]>) -> Result<()> {
        self.ask([frames.as_ref(), &self.dialect.barrier()].concat())
    }

    pub fn acknowledge<'a>(&mut self, acks: impl Iterator<Item = &'a Vec<u8>>) -> Result<()> {
        let mut frames = Vec::new();
        acks.for_each(|ack| self.dialect.write_ack(ack, &mut frames));
        self.tell(frames)
    }

    pub fn await_deliveries(&mut self, count: usize) -> Result<()> {
        self.run_until(|script| script.deliveries.len() >= count)
    }

    pub fn await_confirmations(&mut self, count: u64) -> Result<()> {
        self.run_until(|script| script.confirmations >= count)
    }

    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        while !is_done(self) {
            self.link.write()?;
            let mut interest = PollFlags::IN;
            interest.set(PollFlags::OUT, !self.link.output.is_empty());
            if poll(
                &mut [PollFd::new(&self.link.socket, interest)],
                Some(&PATIENCE.try_into()?),
            )? == 0
            {
                return Err(format!("the broker was silent for {PATIENCE:?}").into());
            }
            self.link.read()?;
            let mut consumed = 0;
            while let Some((incoming, length)) = self.dialect.parse(&self.link.input[consumed..])? {
                consumed += length;
                match incoming {
                    Incoming::Confirmations(count) => self.confirmations += count,
                    Incoming::Delivery { ack, .. } => {
                        self.deliveries.push(ack.unwrap_or_default().into())
                    }
                    Incoming::Answer => self.answers += 1,
                    Incoming::Chatter { reply } => self.link.output.extend_from_slice(reply),
                }
            }
            self.link.input.drain(..consumed);
        }
        // Thousands of these may stay connected.
        self.link.input.shrink_to_fit();
        Ok(())
    }
}
