//! `restante-tools import-kahadb`: makes a store of what a stopped or killed ActiveMQ holds.
//!
//! As ActiveMQ does when it starts, this takes the index and then replays the journal from where
//! the index ends. The journal alone is not enough, because ActiveMQ's clean-up deletes the records
//! of commits and unsubscribes while it keeps older ones.

mod contents;
mod index;
mod journal;
mod records;
mod scheduler;
mod writer;

use std::fmt;
use std::path::{Path, PathBuf};

use getopts::{Matches, Options};
use restante::cli::table::Table;
use restante::cli::{Command, Explain, Failure};
use serde::Serialize;

use self::contents::Contents;
use self::journal::Journal;
use self::scheduler::Jobs;

pub const COMMAND: Command = Command {
    name: "import-kahadb",
    summary: "make a store of what a stopped ActiveMQ holds",
    operands: "KAHADB_DIR DATA_DIR",
    description: "Only reads KAHADB_DIR. DATA_DIR has to be new or empty, and stays so if the import fails.",
    declare_options,
    run,
};

/// mKahaDB logs its decisions on transactions that span stores in this folder.
const DECISIONS_FOLDER: &str = "txStore";

fn declare_options(options: &mut Options) {
    crate::declare_json(options);
    options.optflag(
        "",
        "dry-run",
        "read and count everything, and write nothing",
    );
    options.optopt(
        "",
        "scheduler",
        "ActiveMQ's scheduler folder (default: the one beside KAHADB_DIR)",
        "DIR",
    );
}

#[derive(Serialize)]
struct Row {
    kind: &'static str,
    name: String,
    destination: String,
    messages: usize,
}

#[derive(Serialize)]
struct Report {
    rows: Vec<Row>,
    scheduler: Option<PathBuf>,
    written: bool,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["Kind", "Name", "Destination", "Messages"]);
        for row in &self.rows {
            table.add(&[
                row.kind.into(),
                row.name.as_str().into(),
                row.destination.as_str().into(),
                row.messages.into(),
            ]);
        }
        writeln!(formatter, "{table}")?;
        match &self.scheduler {
            Some(path) => writeln!(formatter, "Scheduled messages are from {}.", path.display())?,
            None => writeln!(
                formatter,
                "No scheduler folder was found. If ActiveMQ has one, name it with --scheduler."
            )?,
        }
        writeln!(
            formatter,
            "{}",
            if self.written {
                "The store is ready."
            } else {
                "Nothing was written."
            }
        )
    }
}

fn run(matches: &Matches) -> Result<(), Failure> {
    let is_dry_run = matches.opt_present("dry-run");
    let (source, target) = match &matches.free[..] {
        [source, target] => (
            Path::new(source),
            Some(Path::new(target)).filter(|_| !is_dry_run),
        ),
        [source] if is_dry_run => (Path::new(source), None),
        _ => {
            return Err(Failure::Usage(
                "give ActiveMQ's kahadb folder, and the new data directory".into(),
            ));
        }
    };
    let _lock = refuse_if_running(source)?;
    let stores = read_stores(source)?;
    let scheduler = match matches.opt_str("scheduler") {
        Some(path) => Some(path.into()),
        None => find_scheduler(source)?,
    };
    let jobs = scheduler.as_deref().map(Jobs::read).transpose()?;
    let rows = writer::write(&stores, jobs.as_ref(), target)?;
    crate::present(
        matches,
        &Report {
            rows,
            scheduler,
            written: target.is_some(),
        },
    )
}

/// A running ActiveMQ holds a record lock on this file. The shared one taken here keeps it from
/// starting.
fn refuse_if_running(source: &Path) -> Result<Option<std::fs::File>, Failure> {
    let Ok(file) = std::fs::File::open(source.join("lock")) else {
        return Ok(None);
    };
    rustix::fs::fcntl_lock(&file, rustix::fs::FlockOperation::NonBlockingLockShared).explain(
        format_args!(
            "ActiveMQ is still running on {}; stop it first",
            source.display()
        ),
    )?;
    Ok(Some(file))
}

fn folders_in(path: &Path) -> Result<Vec<PathBuf>, Failure> {
    let entries = path
        .read_dir()
        .and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.explain(format_args!("cannot read {}", path.display()))?;
    let mut folders: Vec<_> = entries
        .iter()
        .map(|entry| entry.path())
        .filter(|path| path.is_dir())
        .collect();
    folders.sort();
    Ok(folders)
}

/// The folder is one KahaDB, or mKahaDB's folder of them.
fn read_stores(source: &Path) -> Result<Vec<Contents>, Failure> {
    if let Some(journal) = Journal::open(source)? {
        return Ok(vec![Contents::read(journal)?]);
    }
    let (mut stores, mut decisions) = (Vec::new(), Default::default());
    for folder in folders_in(source)? {
        match Journal::open(&folder)? {
            Some(journal) if folder.ends_with(DECISIONS_FOLDER) => {
                decisions = contents::decided_commits(&journal)?
            }
            Some(journal) if folder.join(index::FILE).exists() => {
                stores.push(Contents::read(journal)?)
            }
            Some(_) => {
                return Err(Failure::Failed(format!(
                    "{} has a journal but no {}: give the kahadb folder itself",
                    folder.display(),
                    index::FILE
                )));
            }
            None => {}
        }
    }
    if stores.is_empty() {
        return Err(Failure::Failed(format!(
            "{} holds no journal file such as db-1.log",
            source.display()
        )));
    }
    stores
        .iter_mut()
        .for_each(|store| store.carry_out(&decisions));
    Ok(stores)
}

/// ActiveMQ keeps it in `data/BROKER_NAME/scheduler`, and its messages in `data/kahadb` or
/// `data/BROKER_NAME/KahaDB`.
fn find_scheduler(source: &Path) -> Result<Option<PathBuf>, Failure> {
    let data = source
        .canonicalize()
        .explain("cannot find the folder")?
        .join("..");
    let homes = folders_in(&data)?.into_iter().chain([data]);
    let mut found: Vec<_> = homes
        .filter_map(|home| home.join("scheduler").canonicalize().ok())
        .filter(|folder| folder.join("scheduleDB.data").exists())
        .collect();
    if found.len() > 1 {
        return Err(Failure::Usage(format!(
            "there are several scheduler folders, so name one with --scheduler: {found:?}"
        )));
    }
    Ok(found.pop())
}
