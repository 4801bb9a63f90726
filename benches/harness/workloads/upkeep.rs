//! Live latency while Restante does long work on its loop.
//!
//! The live traffic runs in short phases. After each, a look at the data directory tells whether
//! the work was going on, and only such phases count, so that quiet time dilutes no percentile.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use restante::message::Timestamp;
use restante::store::format::names::TEMP_SUFFIX;
use rustix::fs::{Advice, fadvise};

use super::publishing::Publishing;
use super::{Case, Target, Workload};
use crate::Result;
use crate::lab::{Broker, Lab, Product, meter};
use crate::load::{Load, Mode, Pace, TopicId, Traffic, Until, Work};
use crate::sample::{Metric, Sample};

pub const LIVE_PACE: Pace = Pace::PerSecond(5000);
const PHASE: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

const BACKLOG: u32 = 600_000;
const FILL_PACE: Pace = Pace::InFlight(1024);
const CHECKPOINTED_DURABLES: usize = 100_000;
const CHECKPOINTS: usize = 3;

pub fn workloads() -> Vec<Workload> {
    let compaction_title = "5,000/s while 600,000 messages are compacted to a quarter";
    let expiry_title = "5,000/s while 600,000 messages expire at once";
    let checkpoint_title = "5,000/s while checkpoints of 100,000 durables are written";
    let catch_up_title = "5,000/s while a durable catches up on 600,000 messages from the disk";
    vec![
        during("during-compaction", compaction_title, compaction),
        during("during-expiry", expiry_title, expiry),
        during("during-checkpoint", checkpoint_title, checkpoints),
        during("during-catch-up", catch_up_title, cold_catch_up),
    ]
}

fn during(
    name: &'static str,
    title: &'static str,
    run: fn(&mut Lab, &mut Broker, Mode) -> Result<Sample>,
) -> Workload {
    const BUSY: &str = "busy";
    const QUIET: &str = "quiet";
    let quiet = Publishing {
        traffic: Traffic::timed_to_delivery(Mode::Persistent),
        pace: LIVE_PACE,
        ..Publishing::SINGLE
    };
    Workload::new(name, title)
        .cases([
            Case::on(Product::Restante, move |lab, broker| {
                run(lab, broker, Mode::Persistent)
            })
            .labelled(BUSY),
            quiet.on(Product::Restante).labelled(QUIET),
        ])
        .target(Target::relative(BUSY, Metric::P99, 3.0, &[QUIET]).or_if_more(0.002))
        .slow()
}

/// Two topics' messages are interleaved, and deleting one durable frees three in every four.
pub fn compaction(lab: &mut Lab, broker: &mut Broker, mode: Mode) -> Result<Sample> {
    let (at, mut load) = (&broker.endpoint, Load::new()?);
    let kept = load.topic(at, Traffic::USUAL, 1)?;
    let freed = load.topic(at, Traffic::USUAL, 3)?;
    fill(&mut load, broker, &[kept, freed], BACKLOG / 4)?;
    let live = Live::start(lab, broker, &mut load, mode)?;
    let progress = shrinking(broker)?;
    let sample = live.measure(
        &mut load,
        |load| load.delete_offline(at, freed, 1),
        progress,
    )?;
    load.drain(at, kept)?;
    Ok(sample)
}

/// The time of expiry has to be chosen first, so a trial finds how long the backlog will take.
fn expiry(lab: &mut Lab, broker: &mut Broker, mode: Mode) -> Result<Sample> {
    const TRIALS_PER_BACKLOG: u32 = 20;
    let mut load = Load::new()?;
    let live = Live::start(lab, broker, &mut load, mode)?;
    let trial = Until::messages(BACKLOG / TRIALS_PER_BACKLOG);
    let estimate = load.publish(&[live.topic], FILL_PACE, trial)?.elapsed * TRIALS_PER_BACKLOG;
    let due = SystemTime::now() + 2 * estimate + Duration::from_secs(2);
    let traffic = Traffic {
        expires: Some(Timestamp(0).after(due.duration_since(SystemTime::UNIX_EPOCH)?)),
        ..Traffic::USUAL
    };
    let expiring = load.topic(&broker.endpoint, traffic, 1)?;
    fill(&mut load, broker, &[expiring], BACKLOG)?;
    let await_expiry = |load: &mut Load| {
        let time_left = due.duration_since(SystemTime::now());
        let time_left = time_left.map_err(|_| "the backlog took too long to publish")?;
        let waited = load.publish(&[live.topic], LIVE_PACE, Until::time(time_left));
        waited.map(drop)
    };
    live.measure(&mut load, await_expiry, shrinking(broker)?)
}

/// The live traffic itself makes checkpoints fall due.
fn checkpoints(lab: &mut Lab, broker: &mut Broker, mode: Mode) -> Result<Sample> {
    let mut load = Load::new()?;
    let topic = load.topic(&broker.endpoint, Traffic::USUAL, 1)?;
    load.register_offline(&broker.endpoint, topic, CHECKPOINTED_DURABLES)?;
    let live = Live::start(lab, broker, &mut load, mode)?;
    let mut seen = checkpoint_files(broker)?;
    let mut finished = 0;
    let progress = |_: &Load| {
        let files = checkpoint_files(broker)?;
        let is_new = |file: &&PathBuf| !seen.contains(file);
        let is_temporary = |file: &PathBuf| file.to_string_lossy().ends_with(TEMP_SUFFIX);
        let published = files
            .iter()
            .filter(is_new)
            .filter(|it| !is_temporary(it))
            .count();
        let is_busy = published > 0 || files.iter().any(is_temporary);
        (seen, finished) = (files, finished + published);
        Ok(match is_busy {
            true if finished >= CHECKPOINTS => Progress::Finished,
            true => Progress::Busy,
            false => Progress::Resting,
        })
    };
    live.measure(&mut load, |_| Ok(()), progress)
}

/// The page cache lets go of a file only once no process maps it, hence the restart.
pub fn cold_catch_up(lab: &mut Lab, broker: &mut Broker, mode: Mode) -> Result<Sample> {
    let mut load = Load::new()?;
    let behind = load.topic(&broker.endpoint, Traffic::USUAL, 1)?;
    fill(&mut load, broker, &[behind], BACKLOG)?;
    broker.process.kill()?;
    load.drop_connections();
    for (path, _) in broker.files()? {
        let file = File::open(path)?;
        file.sync_data()?;
        fadvise(&file, 0, None, Advice::DontNeed)?;
    }
    broker.revive()?;
    let live = Live::start(lab, broker, &mut load, mode)?;
    let progress = |load: &Load| match load.undelivered(behind) {
        0 => Ok(Progress::Finished),
        _ => Ok(Progress::Busy),
    };
    let come_online = |load: &mut Load| load.subscribe(&broker.endpoint, behind);
    live.measure(&mut load, come_online, progress)
}

/// Gives each topic an offline durable, and has each publisher send `messages`.
fn fill(load: &mut Load, broker: &Broker, topics: &[TopicId], messages: u32) -> Result<()> {
    for topic in topics {
        load.register_offline(&broker.endpoint, *topic, 1)?;
    }
    let filled = load.publish(topics, FILL_PACE, Until::messages(messages));
    filled.map(drop)
}

/// Busy until the store has given back half of the backlog's bytes.
fn shrinking(broker: &Broker) -> Result<impl FnMut(&Load) -> Result<Progress>> {
    let size = || Ok::<u64, crate::Error>(broker.files()?.iter().map(|(_, size)| size).sum());
    let backlog_bytes = u64::from(BACKLOG) * Traffic::USUAL.size as u64;
    let goal = size()?.saturating_sub(backlog_bytes / 2);
    Ok(move |_: &Load| match size()? <= goal {
        true => Ok(Progress::Finished),
        false => Ok(Progress::Busy),
    })
}

fn checkpoint_files(broker: &Broker) -> Result<Vec<PathBuf>> {
    let paths = broker.files()?.into_iter().map(|(path, _)| path);
    let is_checkpoint = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default();
        name.to_string_lossy().contains("checkpoint")
    };
    Ok(paths.filter(is_checkpoint).collect())
}

/// What the work did during a phase.
#[derive(PartialEq, Eq)]
enum Progress {
    Resting,
    Busy,
    Finished,
}

struct Live<'a> {
    broker: &'a Broker,
    topic: TopicId,
}

impl<'a> Live<'a> {
    fn start(lab: &Lab, broker: &'a Broker, load: &mut Load, mode: Mode) -> Result<Self> {
        let traffic = Traffic::timed_to_delivery(mode);
        let topic = load.topic(&broker.endpoint, traffic, 1)?;
        load.subscribe(&broker.endpoint, topic)?;
        load.publish(&[topic], LIVE_PACE, lab.warm_up())?;
        Ok(Self { broker, topic })
    }

    fn measure(
        &self,
        load: &mut Load,
        set_off: impl FnOnce(&mut Load) -> Result<()>,
        mut progress: impl FnMut(&Load) -> Result<Progress>,
    ) -> Result<Sample> {
        let mut busy_time = Duration::ZERO;
        let sample = meter::measure(&self.broker.process, || {
            set_off(load)?;
            let (start, mut counted) = (Instant::now(), Work::default());
            while start.elapsed() < LONGEST_WAIT {
                let phase = load.publish(&[self.topic], LIVE_PACE, Until::time(PHASE))?;
                let progress = progress(load)?;
                if progress != Progress::Resting {
                    counted.absorb(phase);
                }
                if progress == Progress::Finished {
                    busy_time = counted.elapsed;
                    return Ok(counted);
                }
            }
            Err(format!("the work was not seen to finish within {LONGEST_WAIT:?}").into())
        })?;
        let sample = sample.keeping(&[Metric::P50, Metric::P99, Metric::P999, Metric::Memory]);
        Ok(sample.with(Metric::UpkeepTime, busy_time.as_secs_f64()))
    }
}
