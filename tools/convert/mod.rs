//! `restante-tools convert`: another broker's configuration as ours, with an account of every part.

mod activemq;
mod ems;
mod plan;
mod policies;
mod security;
mod xml;

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use getopts::{Matches, Options};
use restante::cli::{Command, Explain, Failure};
use restante::config::Config;

use self::plan::Plan;
use crate::target::operand;

pub const COMMAND: Command = Command {
    name: "convert",
    summary: "turn an activemq.xml, or a folder of EMS .conf files, into a config file and a script",
    operands: "PATH",
    description: "Writes restante.toml, and setup.ems for `restante admin --script`. It overwrites neither.\n\
        Each part is listed with its line as carried over, needless here, or unsupported.",
    declare_options,
    run,
};

fn declare_options(options: &mut Options) {
    crate::declare_json(options);
    options.optopt(
        "",
        "output",
        "where the two files go (default: here)",
        "DIR",
    );
}

fn run(matches: &Matches) -> Result<(), Failure> {
    let (path, mut plan) = (operand(matches)?, Plan::default());
    match path.is_dir() {
        true if path.join("activemq.xml").exists() => {
            activemq::convert(&path.join("activemq.xml"), &mut plan)?
        }
        true => ems::convert(&path, &mut plan)?,
        false => activemq::convert(&path, &mut plan)?,
    }
    let output = PathBuf::from(matches.opt_str("output").unwrap_or_else(|| ".".into()));
    let [config_path, script_path] = ["restante.toml", "setup.ems"].map(|name| output.join(name));
    if let Some(taken) = [&config_path, &script_path]
        .into_iter()
        .find(|path| path.exists())
    {
        return Err(Failure::Failed(format!(
            "{} exists already",
            taken.display()
        )));
    }
    std::fs::create_dir_all(&output).explain(format_args!("cannot create {}", output.display()))?;
    create(&config_path, &plan.config())?;
    create(&script_path, &plan.script)?;
    crate::present(matches, &plan.report)?;
    Config::load(&config_path)
        .map(drop)
        .explain("the config file needs a correction")
}

/// Only its owner can read it, since it may hold the hashes of passwords.
fn create(path: &Path, text: &str) -> Result<(), Failure> {
    let file = std::fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .explain(format_args!("cannot write {}", path.display()))
}

fn read_text(path: &Path) -> Result<String, Failure> {
    let text = std::fs::read_to_string(path)
        .explain(format_args!("cannot read {} as UTF-8 text", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
