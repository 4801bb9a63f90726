//! What a report's figures were taken on and with, and what is missing from them.

use std::fmt;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::Result;
use crate::lab::{Product, output_of};
use crate::options::Options;
use crate::runner::CALM;

pub struct Conditions<'a> {
    options: &'a Options,
    machine: String,
    load_average: String,
    /// Those that the run needs, each with its version or else what it needs.
    products: Vec<(Product, Result<String, &'static str>)>,
}

impl<'a> Conditions<'a> {
    pub fn find(options: &'a Options, data: &Path) -> Result<Self> {
        let cases = || options.workloads.iter().flat_map(|it| &it.cases);
        let wanted = options
            .brokers
            .iter()
            .copied()
            .chain([Product::JmsClient, Product::SlowDrive]);
        let needed = wanted.filter(|product| cases().any(|case| case.needs.contains(product)));
        let loads = fs::read_to_string("/proc/loadavg")?;
        Ok(Self {
            options,
            machine: describe_machine(data)?,
            load_average: loads.split(' ').next().unwrap_or_default().into(),
            products: needed.map(|it| (it, it.version())).collect(),
        })
    }

    pub fn present(&self) -> Vec<Product> {
        let installed = self.products.iter().filter(|(_, version)| version.is_ok());
        installed.map(|(product, _)| *product).collect()
    }
}

impl fmt::Display for Conditions<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Options {
            command,
            rounds,
            attempts,
            run_length,
            skipped,
            ..
        } = self.options;
        writeln!(out, "- Command: `{command}`.")?;
        writeln!(out, "- Rounds: {rounds}. Length of a run: {run_length:?}.")?;
        writeln!(out, "- Machine: {}.", self.machine)?;
        writeln!(out, "- Load average at the start: {}.", self.load_average)?;
        if *attempts > 1 {
            writeln!(
                out,
                "- A run that lost over {CALM} % of its processor time to other virtual machines \
                 was made up to {attempts} times, and the calmest counts."
            )?;
        }
        for (product, version) in &self.products {
            let name = product.name();
            match version {
                Ok(version) => writeln!(out, "- {name}: {version}. {}", durability(*product))?,
                Err(needs) => writeln!(out, "- {name} is MISSING. It needs {needs}.")?,
            }
        }
        if let Some(baseline) = &self.options.baseline {
            let version = output_of(Command::new(baseline).arg("--version"));
            writeln!(out, "- Baseline: {}.", version.unwrap_or_default())?;
        }
        if !skipped.is_empty() {
            let names = skipped.join(", ");
            writeln!(out, "- Slow, and run only by name or by `all`: {names}.")?;
        }
        Ok(())
    }
}

fn durability(product: Product) -> &'static str {
    match product {
        Product::Restante => "`--sync always`: it flushes before it confirms.",
        Product::ActiveMq => "KahaDB's defaults: it flushes before it confirms.",
        Product::JetStream => "File storage, one replica: it confirms without a flush.",
        Product::Mosquitto => "1,000 in flight and no queue limit: it confirms without a flush.",
        Product::SlowDrive => "Each flush is delayed by 2 ms.",
        Product::JmsClient => "At its defaults, a persistent send waits for its confirmation.",
    }
}

fn describe_machine(data: &Path) -> Result<String> {
    let query = [
        "--noheadings",
        "--first-only",
        "--output=FSTYPE",
        "--target",
    ];
    let file_system = output_of(Command::new("findmnt").args(query).arg(data));
    let file_system = file_system.ok_or("cannot run findmnt, which is part of util-linux")?;
    if file_system == "tmpfs" {
        let advice = "set CARGO_TARGET_DIR to a directory on a disk";
        return Err(format!("{data:?} is in memory, where a flush is free; {advice}").into());
    }
    let cores = std::thread::available_parallelism()?;
    let processor = field("/proc/cpuinfo", "model name").unwrap_or("an unnamed processor".into());
    let memory = field("/proc/meminfo", "MemTotal").unwrap_or_default();
    let gibibytes = memory.trim_end_matches(" kB").parse::<f64>()? / f64::from(1 << 20);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let kernel = kernel.trim().split('-').next().unwrap_or_default();
    Ok(format!(
        "{cores} cores of {processor}, {gibibytes:.0} GiB, Linux {kernel}, {file_system}"
    ))
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let line = text.lines().find(|line| line.starts_with(name))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}
