//! The harness's end of `benches/jms/Driver.java`, which takes one command a line.

use std::io::{BufRead, BufReader, Write};
use std::process::ChildStdout;
use std::time::Duration;

use tempfile::TempDir;

use super::process::{self, Process};
use super::product::JMS_JARS;
use crate::Result;
use crate::load::{Endpoint, Traffic, Until, Work, fresh_name};

pub struct JmsDriver {
    pub process: Process,
    replies: BufReader<ChildStdout>,
}

impl JmsDriver {
    pub fn start(home: TempDir) -> Result<Self> {
        let mut command = process::command("java");
        command.args(["-Xms512m", "-Xmx512m", "-classpath", &JMS_JARS.join(":")]);
        // Given these two, the client makes no name look-up and binds no socket for its ids.
        command.arg("-Dactivemq.idgenerator.hostname=localhost");
        command.arg("-Dactivemq.idgenerator.localport=1");
        command.arg(crate::in_checkout("benches/jms/Driver.java"));
        let mut process = Process::spawn(command, home)?;
        let replies = BufReader::new(process.child.stdout.take().ok_or("no pipe")?);
        Ok(Self { process, replies })
    }

    /// Registers a durable on a new topic, and connects producers that commit every `batch`
    /// messages, or use no transaction if that is 1.
    pub fn open(&mut self, at: &Endpoint, producers: u32, batch: u32) -> Result<()> {
        let (address, topic, size) = (at.address, fresh_name("topic"), Traffic::USUAL.size);
        let command = format!("open tcp://{address} {topic} {size} {producers} {batch}");
        self.ask(&command).map(drop)
    }

    /// Brings the durable online, and waits for its backlog.
    pub fn subscribe(&mut self) -> Result<Work> {
        self.ask("subscribe")
    }

    pub fn publish(&mut self, until: Until) -> Result<Work> {
        let (millis, messages) = (until.time.as_millis(), until.messages);
        let work = self.ask(&format!("publish {millis} {messages}"))?;
        Ok(Work {
            bytes_published: work.messages * Traffic::USUAL.size as u64,
            ..work
        })
    }

    pub fn close(&mut self) -> Result<()> {
        self.ask("close").map(drop)
    }

    fn ask(&mut self, command: &str) -> Result<Work> {
        let outcome = self.exchange(command);
        self.process.explain(outcome)
    }

    /// A reply is a count of messages, the time taken and any latencies, in nanoseconds.
    fn exchange(&mut self, command: &str) -> Result<Work> {
        let commands = self.process.child.stdin.as_mut().ok_or("no pipe")?;
        writeln!(commands, "{command}")?;
        let mut reply = String::new();
        self.replies.read_line(&mut reply)?;
        let numbers = reply.split_whitespace().map(str::parse);
        let numbers: Vec<u64> = numbers.collect::<Result<_, _>>()?;
        let [messages, elapsed, ref latencies @ ..] = numbers[..] else {
            return Err(format!("the JMS driver failed at {command:?}").into());
        };
        Ok(Work {
            messages,
            latencies: latencies
                .iter()
                .copied()
                .map(Duration::from_nanos)
                .collect(),
            ..Work::lasting(Duration::from_nanos(elapsed))
        })
    }
}
