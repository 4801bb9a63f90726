//! What a piece of work costs a broker, as the kernel counts it.

use std::fs::{self, File};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::fs::{fstat, major, minor, syncfs};

use super::process::Process;
use crate::Result;
use crate::load::Work;
use crate::sample::{Metric, Sample};

const MEMORY_INTERVAL: Duration = Duration::from_millis(100);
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
    let (start, broker_before, driver_before) = (Instant::now(), cpu(pid)?, cpu(driver)?);
    let (work, memory) = with_peak_memory(pid, work);
    let work = work?;
    let (broker_cpu, driver_cpu) = (cpu(pid)? - broker_before, cpu(driver)? - driver_before);
    let elapsed = start.elapsed();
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

/// How often the process has been given a core, for a process of one thread.
pub fn wake_ups(pid: u32) -> Result<u64> {
    Ok(status(pid, "voluntary_ctxt_switches:")? + status(pid, "nonvoluntary_ctxt_switches:")?)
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
    let anonymous = || status(pid, "RssAnon:").unwrap_or(0) << 10;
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

/// User and system time, of all threads.
fn cpu(pid: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let after_name = stat.rsplit(") ").next().unwrap_or_default();
    let ticks = after_name
        .split(' ')
        .skip(11)
        .take(2)
        .map(str::parse::<u32>);
    let tick = Duration::from_secs(1) / rustix::param::clock_ticks_per_second() as u32;
    Ok(tick * ticks.sum::<Result<u32, _>>()?)
}

/// By anyone, to the device that holds `file`. `None` if it is on no single block device.
fn bytes_written(file: &File) -> Option<u64> {
    let device = fstat(file).ok()?.st_dev;
    let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
    let stat = fs::read_to_string(path).ok()?;
    let sectors: u64 = stat.split_whitespace().nth(6)?.parse().ok()?;
    Some(sectors * SECTOR_BYTES)
}
