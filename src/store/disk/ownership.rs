//! Fencing on shared storage, where a host that is frozen or cut off loses its lock without
//! knowing.
//!
//! The owner has a file of its own, and touches it after each flush and before each change to the
//! directory. A successor deletes that file before it reads anything, and replaces the segments
//! that the owner may have open by copies, so that no late write can reach the store.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use super::file_system::FileSystem;
use super::names_in;
use crate::store::format::names::{FileName, Origin, RESERVE, TEMP_SUFFIX};

const OWNER: &str = "owner-";
/// An owner's file has this name while its successor is at work, in case that dies too.
const DEPOSED: &str = "owner-deposed";
/// They are the sealed segment that is being flushed, the active one and the spare.
const WRITABLE_SEGMENTS: usize = 3;

pub struct Ownership(PathBuf);

impl Ownership {
    pub fn take(directory: &Path) -> io::Result<Self> {
        let path = directory.join(format!("{OWNER}{:016x}", crate::random::number()));
        create(&path)?.sync_all()?;
        Ok(Self(path))
    }

    /// Setting a time always reaches the storage, which no cache of names or attributes does.
    pub fn check(&self) -> io::Result<()> {
        let now = Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_NOW,
        };
        Ok(utimensat(
            CWD,
            &self.0,
            &Timestamps {
                last_access: now,
                last_modification: now,
            },
            AtFlags::empty(),
        )?)
    }

    /// This is for an owner that has flushed, and will write no more.
    pub fn give_up(self) -> io::Result<()> {
        fs::remove_file(self.0)
    }
}

pub fn has_owner(directory: &Path) -> bool {
    names_in(directory).is_ok_and(|names| names.iter().any(|name| name.starts_with(OWNER)))
}

/// The caller holds the lock.
pub fn depose_owner(directory: &Path, file_system: FileSystem) -> io::Result<()> {
    let deposed = directory.join(DEPOSED);
    create(&deposed)?;
    for name in names_in(directory)?
        .iter()
        .filter(|name| name.starts_with(OWNER) && *name != DEPOSED)
    {
        fs::remove_file(directory.join(name))?;
    }
    // Otherwise a rename that the owner had already decided on could still take effect.
    for name in names_in(directory)?.iter().filter(|name| {
        name.strip_suffix(TEMP_SUFFIX)
            .and_then(FileName::parse)
            .is_some()
    }) {
        fs::remove_file(directory.join(name))?;
    }
    let mut log = names_in(directory)?;
    log.retain(|name| match FileName::parse(name) {
        Some(FileName::Segment(segment)) => segment.origin == Origin::Log,
        _ => false,
    });
    log.sort_unstable();
    for name in log.iter().rev().take(WRITABLE_SEGMENTS) {
        replace_by_copy(&directory.join(name), file_system).or_else(|error| {
            match error.kind() {
                ErrorKind::StorageFull => fs::remove_file(directory.join(RESERVE))
                    .and_then(|()| replace_by_copy(&directory.join(name), file_system)),
                _ => Err(error),
            }
        })?;
    }
    File::open(directory)?.sync_all()?;
    fs::remove_file(deposed)
}

fn replace_by_copy(path: &Path, file_system: FileSystem) -> io::Result<()> {
    let mut temporary = path.as_os_str().to_owned();
    temporary.push(TEMP_SUFFIX);
    let mut copy = create(temporary.as_ref())?;
    file_system.prepare_new_file(&copy)?;
    io::Write::write_all(&mut copy, &fs::read(path)?)?;
    copy.sync_all()?;
    fs::rename(temporary, path)
}

fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)
}
