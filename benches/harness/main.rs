//! `cargo bench`: Restante beside its peers and the machine's floors, in one run.
//! docs/performance.md gives the method.

mod lab;
mod load;
mod micro;
mod options;
mod report;
mod runner;
mod sample;
mod statistics;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use lab::Lab;
use options::{Options, Request};
use report::Conditions;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = Error> = std::result::Result<T, E>;

fn main() -> ExitCode {
    let outcome = Request::parse(std::env::args().skip(1)).and_then(|request| match request {
        Request::Print(text) => {
            print!("{text}");
            Ok(())
        }
        Request::Run(options) => run(&options),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("error: {cause}");
            ExitCode::FAILURE
        }
    }
}

/// A failed run is an error. A missed target is only reported.
fn run(options: &Options) -> Result<()> {
    let start = Instant::now();
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench");
    let mut lab = Lab::open(&directory, options.binary.clone(), options.run_length)?;
    let conditions = Conditions::find(options, &directory)?;
    println!("{conditions}");

    let mut outcomes = Vec::new();
    for workload in &options.workloads {
        let outcome = runner::run(workload, &mut lab, options, &conditions.present());
        println!("{}", report::details(&outcome));
        outcomes.push(outcome);
    }
    println!("{}", report::targets(&outcomes));

    let (page, plot) = (
        report::page(&conditions, &outcomes),
        report::plot(&outcomes),
    );
    fs::write(directory.join("report.md"), &page)?;
    fs::write(directory.join(report::PLOT_FILE), &plot)?;
    let seconds = start.elapsed().as_secs();
    println!("It took {seconds} s. The report and its plot are in {directory:?}.");

    let failed = outcomes.iter().filter(|outcome| outcome.has_failed());
    let failed: Vec<&str> = failed.map(|outcome| outcome.workload.name).collect();
    if !failed.is_empty() {
        return Err(format!("runs failed in {}", failed.join(", ")).into());
    }
    if options.writes_docs {
        report::write_docs(&report::summary(&conditions, &outcomes), &plot)?;
    }
    Ok(())
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
