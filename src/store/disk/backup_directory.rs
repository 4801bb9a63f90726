//! Replacing one backup by the next in the same directory, so that an interruption leaves one of
//! them.
//!
//! The new files gather in a folder. Renaming that folder commits them, and from then on whoever
//! opens the directory for writing moves them into place.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::store::format::names::{BACKUP_MARK, FileName};

const INCOMING: &str = "backup-incoming";
const COMPLETE: &str = "backup-complete";

/// An empty folder for the new files, in place of what an interrupted backup has left.
pub fn start(directory: &Path) -> io::Result<PathBuf> {
    let incoming = directory.join(INCOMING);
    if incoming.exists() {
        fs::remove_dir_all(&incoming)?;
    }
    fs::create_dir(&incoming).map(|()| incoming)
}

/// The new files have been flushed. `names` are all the files of the new backup, new or not.
pub fn commit(directory: &Path, store_id: &str, names: &[String]) -> io::Result<()> {
    let incoming = directory.join(INCOMING);
    fs::write(
        incoming.join(BACKUP_MARK),
        format!("{store_id}\n{}", names.join("\n")),
    )?;
    flush(&incoming.join(BACKUP_MARK))?;
    flush(&incoming)?;
    fs::rename(incoming, directory.join(COMPLETE))?;
    flush(directory)?;
    complete(directory)
}

/// The id of the store whose backup the directory holds, if it holds one.
pub fn store_id(directory: &Path) -> Option<String> {
    Some(
        fs::read_to_string(directory.join(BACKUP_MARK))
            .ok()?
            .lines()
            .next()?
            .into(),
    )
}

pub(super) fn is_incomplete(directory: &Path) -> bool {
    directory.join(COMPLETE).exists()
}

/// It can be repeated after a crash at any point, since the list of names moves last.
pub(super) fn complete(directory: &Path) -> io::Result<()> {
    let folder = directory.join(COMPLETE);
    match fs::read_to_string(folder.join(BACKUP_MARK)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        listing => {
            let listing = listing?;
            let names: std::collections::HashSet<_> = listing.lines().skip(1).collect();
            for name in store_files(&folder)? {
                fs::rename(folder.join(&name), directory.join(&name))?;
            }
            for name in store_files(directory)?
                .iter()
                .filter(|name| !names.contains(name.as_str()))
            {
                fs::remove_file(directory.join(name))?;
            }
            flush(directory)?;
            fs::rename(folder.join(BACKUP_MARK), directory.join(BACKUP_MARK))?;
        }
    }
    fs::remove_dir(folder)?;
    flush(directory)
}

/// The segments, indexes and checkpoints in the directory.
pub fn store_files(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = super::names_in(directory)?;
    names.retain(|name| FileName::parse(name).is_some());
    Ok(names)
}

fn flush(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
