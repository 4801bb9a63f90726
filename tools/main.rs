//! `restante-tools`: looks into a store, and mends it, while no broker has it open.

mod convert;
mod dump;
mod inspect;
mod kahadb;
mod load;
mod names;
mod rebuild;
mod repair;
mod salvage;
mod survey;
mod target;
mod verify;

use std::fmt::Display;
use std::process::ExitCode;

use getopts::{Matches, Options};
use restante::cli::terminal::Escaped;
use restante::cli::{Explain, Failure, Program, print};
use serde::Serialize;

const TOOLS: Program = Program {
    name: "restante-tools",
    summary: "Inspects, repairs and imports the store of a Restante broker that is not running",
    commands: &[
        inspect::COMMAND,
        dump::COMMAND,
        verify::COMMAND,
        repair::COMMAND,
        kahadb::COMMAND,
        convert::COMMAND,
    ],
};

fn main() -> ExitCode {
    TOOLS.run(std::env::args_os().skip(1))
}

fn declare_json(options: &mut Options) {
    options.optflag("", "json", "print the result as JSON");
}

fn present(matches: &Matches, report: &(impl Serialize + Display)) -> Result<(), Failure> {
    if !matches.opt_present("json") {
        let text = report.to_string();
        return print(format_args!("{}\n", Escaped::lines(text.trim_end())));
    }
    print(serde_json::to_string_pretty(report).explain("cannot write the report")? + "\n")
}
