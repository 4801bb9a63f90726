//! The harness's command line.

use std::path::PathBuf;
use std::time::Duration;

use crate::Result;
use crate::lab::Product;
use crate::workloads::{Workload, catalog};

const ALL: &str = "all";
const DEFAULT_ROUNDS: u32 = 3;
const DEFAULT_SECONDS: f64 = 1.0;
const SECONDS: std::ops::RangeInclusive<f64> = 0.01..=60.0;
const USAGE: &str = "\
Usage: cargo bench [-- [WORKLOAD | GROUP | all]... [OPTIONS]]

With no name it runs every workload but the slow ones.";

pub enum Request {
    Print(String),
    Run(Options),
}

pub struct Options {
    /// As typed.
    pub command: String,
    pub workloads: Vec<Workload>,
    /// The slow workloads, if they are left out because no name was given.
    pub skipped: Vec<&'static str>,
    pub brokers: Vec<Product>,
    pub rounds: u32,
    pub attempts: u32,
    pub run_length: Duration,
    pub binary: PathBuf,
    pub baseline: Option<PathBuf>,
    pub writes_docs: bool,
}

impl Request {
    pub fn parse(arguments: impl Iterator<Item = String>) -> Result<Self> {
        // Only `cargo bench` passes this flag. `cargo test --all-targets` runs the binary too.
        let (marks, arguments): (Vec<_>, Vec<_>) = arguments.partition(|it| it == "--bench");
        if marks.is_empty() {
            return Ok(Self::Print("`cargo bench` runs the benchmarks.\n".into()));
        }
        let declared = declare();
        let matches = declared.parse(&arguments)?;
        if matches.opt_present("help") {
            return Ok(Self::Print(declared.usage(USAGE) + &listing()));
        }
        let count = |name, default| {
            let count = matches.opt_get_default(name, default).ok();
            let count = count.filter(|count| *count > 0);
            count.ok_or_else(|| format!("--{name} takes a whole number above zero"))
        };
        let seconds = matches.opt_get_default("seconds", DEFAULT_SECONDS).ok();
        let seconds = seconds.filter(|seconds| SECONDS.contains(seconds));
        let seconds = seconds.ok_or_else(|| format!("--seconds takes a number in {SECONDS:?}"))?;
        let binary = matches.opt_str("binary");
        let binary = binary.as_deref().unwrap_or(env!("CARGO_BIN_EXE_restante"));
        let (workloads, skipped) = choose(&matches.free)?;
        Ok(Self::Run(Options {
            command: match arguments.join(" ") {
                none if none.is_empty() => "cargo bench".into(),
                some => format!("cargo bench -- {some}"),
            },
            workloads,
            skipped,
            brokers: match matches.opt_str("brokers") {
                Some(list) => list.split(',').map(broker_named).collect::<Result<_>>()?,
                None => Product::CHOOSABLE.into(),
            },
            rounds: count("rounds", DEFAULT_ROUNDS)?,
            attempts: count("attempts", 1)?,
            run_length: Duration::from_secs_f64(seconds),
            binary: std::path::absolute(binary)?,
            baseline: matches
                .opt_str("baseline")
                .map(std::path::absolute)
                .transpose()?,
            writes_docs: matches.opt_present("write-docs"),
        }))
    }
}

fn declare() -> getopts::Options {
    let brokers = "run only these of restante, activemq, jetstream and mosquitto";
    let rounds = format!("runs of each case (default {DEFAULT_ROUNDS})");
    let seconds = format!("the length of a run (default {DEFAULT_SECONDS})");
    let attempts = "tries at a run that other virtual machines disturb (default 1)";
    let docs = "put the report in docs/performance.md, unless a run fails";
    let mut options = getopts::Options::new();
    options
        .optopt("", "brokers", brokers, "NAME,...")
        .optopt("", "rounds", &rounds, "N")
        .optopt("", "attempts", attempts, "N")
        .optopt("", "seconds", &seconds, "S")
        .optopt("", "binary", "measure another build of restante", "FILE")
        .optopt(
            "",
            "baseline",
            "compare with an earlier build of restante",
            "FILE",
        )
        .optflag("", "write-docs", docs)
        .optflag("h", "help", "show this, and the workloads");
    options
}

fn listing() -> String {
    let mut text = String::new();
    for (group, workloads) in catalog() {
        text += &format!("\n{group}:\n");
        for workload in workloads {
            let mark = if workload.is_slow { " (slow)" } else { "" };
            text += &format!("    {:26} {}{mark}\n", workload.name, workload.title);
        }
    }
    text
}

fn choose(names: &[String]) -> Result<(Vec<Workload>, Vec<&'static str>)> {
    let (mut chosen, mut skipped, mut known) = (Vec::new(), Vec::new(), Vec::new());
    for (group, workloads) in catalog() {
        for workload in workloads {
            let aliases = [workload.name, group, ALL];
            known.extend(aliases);
            if names.is_empty() && workload.is_slow {
                skipped.push(workload.name);
            } else if names.is_empty() || names.iter().any(|it| aliases.contains(&it.as_str())) {
                chosen.push(workload);
            }
        }
    }
    match names.iter().find(|name| !known.contains(&name.as_str())) {
        Some(name) => {
            Err(format!("there is no workload {name:?}. These are:\n{}", listing()).into())
        }
        None => Ok((chosen, skipped)),
    }
}

fn broker_named(name: &str) -> Result<Product> {
    let mut brokers = Product::CHOOSABLE.into_iter();
    let found = brokers.find(|broker| broker.name().eq_ignore_ascii_case(name));
    Ok(found
        .ok_or_else(|| format!("{name:?} is not restante, activemq, jetstream or mosquitto"))?)
}
