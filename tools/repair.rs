//! `restante-tools repair`: builds a sound store beside the damaged one, then exchanges the two.
//!
//! The new store is built in `repair.tmp`, which means nothing if the work is interrupted. Renaming
//! that to `unfinished-repair` commits the repair: from then on the broker refuses the directory,
//! and another repair finishes the exchange.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use getopts::{Matches, Options};
use restante::cli::{Command, Explain, Failure};
use restante::store::SegmentId;
use restante::store::disk::{Access, MappedDisk};
use restante::store::format::names::{FileName, RESERVE, UNFINISHED_REPAIR};
use serde::{Deserialize, Serialize};

use crate::load::load;
use crate::rebuild::rebuild;
use crate::survey::{Findings, Survey};
use crate::target::{operand, require_store};

pub const COMMAND: Command = Command {
    name: "repair",
    summary: "salvage every intact record of a damaged store",
    operands: "DIRECTORY",
    description: "Copies all that is live and intact into new files, with new indexes and a new checkpoint, and lists\n\
        what was lost. The old files move to DIRECTORY/before-repair-N. It needs room for that copy.\n\
        It asks nothing, and leaves a sound store alone. If it is interrupted, run it again.",
    declare_options,
    run,
};

const DRAFT: &str = "repair.tmp";
/// In the repair's directory: the files to move in, and the place for those that move out.
const NEW: &str = "new";
const OLD: &str = "old";
const REPORT: &str = "report.json";

#[derive(Serialize, Deserialize)]
struct Report {
    #[serde(flatten)]
    findings: Findings,
    repaired: bool,
    /// Where the old files are.
    originals: Option<PathBuf>,
}

fn declare_options(options: &mut Options) {
    crate::declare_json(options);
    options.optflag("n", "dry-run", "say what would be lost, and change nothing");
}

fn run(matches: &Matches) -> Result<(), Failure> {
    let (directory, is_dry) = (operand(matches)?, matches.opt_present("dry-run"));
    if directory.is_file() {
        return Err(Failure::Usage(
            "repair takes the data directory, not one file of it".into(),
        ));
    }
    let mut disk = MappedDisk::open(
        &directory,
        if is_dry { Access::Read } else { Access::Write },
    )?;
    if is_dry || !directory.join(UNFINISHED_REPAIR).exists() {
        require_store(&disk)?;
        let loaded = load(&mut disk)?;
        let Survey { findings, intact } = Survey::of(&mut disk, &loaded)?;
        if is_dry || findings.is_sound() {
            return crate::present(
                matches,
                &Report {
                    findings,
                    repaired: false,
                    originals: None,
                },
            );
        }
        let draft = directory.join(DRAFT);
        clear_away(&draft)?;
        let first = SegmentId(
            loaded
                .inventory
                .segments
                .last()
                .map_or(1, |last| last.id.0 + 1),
        );
        // A copy that ran out of room would keep the disk full.
        rebuild(&mut disk, loaded.state, intact, first, &draft.join(NEW))
            .or_else(|failure| clear_away(&draft).and(Err(failure)))?;
        commit(&directory, findings).explain("cannot commit the repair")?;
    }
    let report = exchange(&directory).explain("cannot put the repaired files in place")?;
    crate::present(matches, &report)
}

fn clear_away(draft: &Path) -> Result<(), Failure> {
    if draft.exists() {
        fs::remove_dir_all(draft).explain("cannot remove an unfinished copy of the store")?;
    }
    Ok(())
}

fn commit(directory: &Path, findings: Findings) -> io::Result<()> {
    let draft = directory.join(DRAFT);
    let originals = (1..)
        .map(|number| directory.join(format!("before-repair-{number}")))
        .find(|path| !path.exists());
    fs::create_dir(draft.join(OLD))?;
    let report = fs::File::create(draft.join(REPORT))?;
    serde_json::to_writer_pretty(
        &report,
        &Report {
            findings,
            repaired: true,
            originals,
        },
    )?;
    report.sync_all()?;
    flush(&draft)?;
    fs::rename(&draft, directory.join(UNFINISHED_REPAIR))?;
    flush(directory)
}

/// Every step can be done again. While `old` is there, the directory's files are still the old
/// ones.
fn exchange(directory: &Path) -> io::Result<Report> {
    let repair = directory.join(UNFINISHED_REPAIR);
    let mut report: Report = serde_json::from_slice(&fs::read(repair.join(REPORT))?)?;
    // The directory may be reached by another path than it was at first.
    let originals = directory.join(
        report
            .originals
            .as_deref()
            .and_then(Path::file_name)
            .unwrap_or_default(),
    );
    if repair.join(OLD).exists() {
        move_store_files(directory, &repair.join(OLD))?;
        fs::rename(repair.join(OLD), &originals)?;
        flush(&repair)?;
        flush(directory)?;
    }
    move_store_files(&repair.join(NEW), directory)?;
    fs::rename(&repair, originals.join("repair"))?;
    flush(directory)?;
    report.originals = Some(originals);
    Ok(report)
}

/// The reserve holds nothing, so the new one simply replaces the old.
fn move_store_files(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        if FileName::parse(&name.to_string_lossy()).is_some()
            || name == RESERVE && from.ends_with(NEW)
        {
            fs::rename(from.join(&name), to.join(&name))?;
        }
    }
    flush(to)?;
    flush(from)
}

fn flush(directory: &Path) -> io::Result<()> {
    fs::File::open(directory)?.sync_all()
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.fmt(formatter)?;
        match &self.originals {
            Some(originals) => writeln!(
                formatter,
                "Repaired. The old files are in {}.",
                originals.display()
            ),
            None if self.findings.is_sound() => {
                writeln!(formatter, "Sound: there is nothing to repair.")
            }
            None => writeln!(
                formatter,
                "Nothing was changed. Without --dry-run, all the rest is salvaged."
            ),
        }
    }
}
