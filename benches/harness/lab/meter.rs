//! What a piece of work costs a broker, as the kernel counts it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::fs::{fstat, major, minor, syncfs};

use super::Broker;
use super::process::Process;
use crate::Result;
use crate::load::{Endpoint, Mqtt, Script, Work};
use crate::sample::{Metric, Sample};

const MEMORY_INTERVAL: Duration = Duration::from_millis(100);
const PROBE_INTERVAL: Duration = Duration::from_millis(2);
/// A broker that uses under a tenth of this time has done its work.
const REST: Duration = Duration::from_millis(200);
const SECTOR_BYTES: u64 = 512;

/// The file system is flushed before and after, so that a run neither pays for the writes of the
/// one before it nor hides its own in the page cache.
pub fn measure(broker: &Process, work: impl FnOnce() -> Result<Work>) -> Result<Sample> {
    measure_driven(broker, std::process::id(), work)
}

/// `driver` is the process that makes the load.
pub fn measure_driven(
    broker: &Process,
    driver: u32,
    work: impl FnOnce() -> Result<Work>,
) -> Result<Sample> {
    let (pid, disk) = (broker.child.id(), File::open(broker.home())?);
    syncfs(&disk)?;
    let written_before = bytes_written(&disk);
    let (broker_before, driver_before) = (CpuTimes::of(pid)?, CpuTimes::of(driver)?);
    let start = Instant::now();
    let (work, memory) = with_peak_memory(pid, work);
    let work = work?;
    let elapsed = start.elapsed();
    let broker_cpu = CpuTimes::of(pid)?.since(&broker_before);
    let driver_cpu = CpuTimes::of(driver)?.since(&driver_before);
    syncfs(&disk)?;

    let (messages, payload) = (work.messages as f64, work.bytes_published as f64);
    let mut sample = Sample::of(work);
    sample.set(Metric::BrokerCpu, broker_cpu.div_duration_f64(elapsed));
    sample.set(Metric::CpuPerMessage, broker_cpu.as_secs_f64() / messages);
    sample.set(Metric::DriverCpu, driver_cpu.div_duration_f64(elapsed));
    sample.set(Metric::Memory, memory as f64);
    if let Some((before, after)) = written_before.zip(bytes_written(&disk)) {
        sample.set(Metric::Written, (after - before) as f64 / payload);
    }
    Ok(sample)
}

/// The CPU time from the start of `job` until the broker rests, and the most of it that went by
/// while a bystander's request waited. That is at least the longest turn.
pub fn measure_job(broker: &Broker, job: impl FnOnce() -> Result<()>) -> Result<Sample> {
    let (pid, is_over) = (broker.process.child.id(), AtomicBool::new(false));
    // MQTT has a ping, whose answer waits for no flush.
    let mut bystander = Script::connect(
        &Endpoint {
            dialect: &Mqtt,
            ..broker.endpoint.clone()
        },
        "bystander",
    )?;
    await_rest(pid)?;
    let probe = || -> Result<Duration> {
        let mut longest = Duration::ZERO;
        while !is_over.load(Ordering::Relaxed) {
            let before = CpuTimes::of(pid)?;
            bystander.tell("")?;
            longest = longest.max(CpuTimes::of(pid)?.since(&before));
            std::thread::sleep(PROBE_INTERVAL);
        }
        Ok(longest)
    };
    let before = CpuTimes::of(pid)?;
    let (rested, longest) = std::thread::scope(|scope| {
        let prober = scope.spawn(probe);
        let rested = job().and_then(|()| await_rest(pid));
        is_over.store(true, Ordering::Relaxed);
        (rested, prober.join().expect("a script does not panic"))
    });
    Ok(Sample::default()
        .with(Metric::CpuTime, rested?.since(&before).as_secs_f64())
        .with(Metric::LongestStall, longest?.as_secs_f64()))
}

fn await_rest(pid: u32) -> Result<CpuTimes> {
    let mut earlier = CpuTimes::of(pid)?;
    loop {
        std::thread::sleep(REST);
        let now = CpuTimes::of(pid)?;
        if now.since(&earlier) < REST / 10 {
            return Ok(now);
        }
        earlier = now;
    }
}

/// How often the process has been given a core, for a process of one thread.
pub fn wake_ups(pid: u32) -> Result<u64> {
    Ok(status(pid, "voluntary_ctxt_switches:")? + status(pid, "nonvoluntary_ctxt_switches:")?)
}

/// The percentage of all cores' time that went to other virtual machines during `work`.
pub fn with_stolen_share<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let ticks = || -> Result<(f64, f64)> {
        let stat = fs::read_to_string("/proc/stat")?;
        let counts = stat.split_whitespace().skip(1).take(8).map(str::parse);
        let counts: Vec<f64> = counts.collect::<Result<_, _>>()?;
        Ok((counts.iter().sum(), counts[7]))
    };
    let (before, outcome, after) = (ticks()?, work()?, ticks()?);
    let share = 100.0 * (after.1 - before.1) / (after.0 - before.0).max(1.0);
    Ok((outcome, share))
}

fn with_peak_memory<T>(pid: u32, work: impl FnOnce() -> T) -> (T, u64) {
    std::thread::scope(|scope| {
        let (working, done) = mpsc::channel();
        let watcher = scope.spawn(move || watch_memory(pid, &done));
        let outcome = work();
        drop(working);
        (
            outcome,
            watcher.join().expect("reading a file does not panic"),
        )
    })
}

/// A process that has died has none, and its clients report the death.
fn watch_memory(pid: u32, done: &Receiver<()>) -> u64 {
    let bytes = |field| status(pid, field).unwrap_or(0) << 10;
    let anonymous = || bytes("RssAnon:") + bytes("VmSwap:");
    let mut peak = 0;
    while done.recv_timeout(MEMORY_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        peak = peak.max(anonymous());
    }
    peak.max(anonymous())
}

fn status(pid: u32, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field));
    let value = value.ok_or_else(|| format!("process {pid} has no {field}"))?;
    Ok(value.trim_end_matches("kB").trim().parse()?)
}

/// The nanoseconds that each of a process's threads has run. The total for the process is kept
/// only in ticks, which are too coarse for a short run.
struct CpuTimes(HashMap<OsString, u64>);

impl CpuTimes {
    fn of(pid: u32) -> Result<Self> {
        let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
        let still_there = threads.filter_map(|thread| {
            let stat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name(), stat.split(' ').next()?.parse().ok()?))
        });
        Ok(Self(still_there.collect()))
    }

    fn since(&self, earlier: &Self) -> Duration {
        let used = |(thread, time): (&OsString, &u64)| {
            time.saturating_sub(*earlier.0.get(thread).unwrap_or(&0))
        };
        Duration::from_nanos(self.0.iter().map(used).sum())
    }
}

/// By anyone, to the device that holds `file`. `None` if it is on no single block device.
fn bytes_written(file: &File) -> Option<u64> {
    let device = fstat(file).ok()?.st_dev;
    let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
    let stat = fs::read_to_string(path).ok()?;
    let sectors: u64 = stat.split_whitespace().nth(6)?.parse().ok()?;
    Some(sectors * SECTOR_BYTES)
}
