//! The real disk. This file holds all of the project's `unsafe`.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

use super::{Disk, File};
use crate::store::error::{Result, StoreError};
use crate::store::format::names::DRAFT_SUFFIX;

/// From this size on, one `pwrite` is cheaper than a page fault for every 4 KiB.
const LARGE_WRITE: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Shares the directory with other readers, but not with a writer.
    Read,
    Write,
}

pub struct MappedDisk {
    path: PathBuf,
    /// Carries the lock, so there is no lock file to go stale or be deleted.
    directory: fs::File,
    access: Access,
    capacity: u64,
}

impl MappedDisk {
    /// Makes the directory, private to its owner, unless it exists.
    pub fn create(path: &Path) -> Result<Self> {
        let missing = path
            .ancestors()
            .take_while(|ancestor| !or_current(ancestor).exists());
        let parents: Vec<_> = missing.filter_map(Path::parent).map(or_current).collect();
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.map_err(|error| failed("create", path, &error))?;
        for parent in parents {
            let flushed = fs::File::open(parent).and_then(|parent| parent.sync_all());
            flushed.map_err(|error| failed("flush", parent, &error))?;
        }
        Self::open(path, Access::Write)
    }

    pub fn open(path: &Path, access: Access) -> Result<Self> {
        let directory = fs::File::open(path).map_err(|error| failed("open", path, &error))?;
        let locked = match access {
            Access::Read => directory.try_lock_shared(),
            Access::Write => directory.try_lock(),
        };
        locked.map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Locked {
                directory: path.display().to_string(),
            },
            TryLockError::Error(error) => failed("lock", path, &error),
        })?;
        let volume =
            fstatvfs(&directory).map_err(|error| failed("measure", path, &error.into()))?;
        let capacity = volume.f_blocks.saturating_mul(volume.f_frsize);
        Ok(Self {
            path: path.to_owned(),
            directory,
            access,
            capacity,
        })
    }

    fn options(&self) -> OpenOptions {
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(self.access == Access::Write)
            .mode(0o600);
        options
    }

    fn mapped(&self, file: fs::File, path: PathBuf) -> Result<Box<dyn File>> {
        let (access, advice) = (self.access, Advice::Normal);
        // A draft stays open when it is renamed, so messages call it by its final name.
        let final_name = path
            .to_str()
            .and_then(|path| path.strip_suffix(DRAFT_SUFFIX))
            .map(PathBuf::from);
        let path = final_name.unwrap_or(path);
        let mut mapped = MappedFile {
            file,
            path,
            access,
            advice,
            mapping: None,
        };
        mapped.map()?;
        Ok(Box::new(mapped))
    }
}

/// A relative path's last ancestor is empty, which the system does not take for the current one.
fn or_current(path: &Path) -> &Path {
    if path.as_os_str().is_empty() {
        Path::new(".")
    } else {
        path
    }
}

fn failed(action: &str, path: &Path, error: &io::Error) -> StoreError {
    StoreError::Io(format!("cannot {action} {}: {error}", path.display()))
}

/// For the calls that change nothing when they find the disk full.
fn full_or_failed(action: &str, path: &Path, error: &io::Error) -> StoreError {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => StoreError::Full,
        _ => failed(action, path, error),
    }
}

impl Disk for MappedDisk {
    fn location(&self) -> String {
        self.path.display().to_string()
    }

    fn capacity(&self) -> u64 {
        self.capacity
    }

    fn fresh_salt(&mut self) -> u32 {
        RandomState::new().hash_one(()) as u32
    }

    fn list(&self) -> Result<Vec<String>> {
        let names = fs::read_dir(&self.path).and_then(|entries| {
            entries
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect()
        });
        names.map_err(|error| failed("list", &self.path, &error))
    }

    fn create(&mut self, name: &str) -> Result<Box<dyn File>> {
        let path = self.path.join(name);
        match self.options().create(true).truncate(true).open(&path) {
            Ok(file) => self.mapped(file, path),
            Err(error) => Err(full_or_failed("create", &path, &error)),
        }
    }

    fn open(&mut self, name: &str) -> Result<Option<Box<dyn File>>> {
        let path = self.path.join(name);
        match self.options().open(&path) {
            Ok(file) => self.mapped(file, path).map(Some),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(failed("open", &path, &error)),
        }
    }

    fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        let from = self.path.join(from);
        fs::rename(&from, self.path.join(to))
            .map_err(|error| full_or_failed("rename", &from, &error))
    }

    fn remove(&mut self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(failed("remove", &path, &error))
            }
            _ => Ok(()),
        }
    }

    fn flush_directory(&mut self) -> Result<()> {
        self.directory
            .sync_all()
            .map_err(|error| failed("flush", &self.path, &error))
    }
}

struct MappedFile {
    file: fs::File,
    path: PathBuf,
    access: Access,
    advice: Advice,
    /// Covers the whole file. An empty file cannot be mapped.
    mapping: Option<MmapRaw>,
}

impl MappedFile {
    fn map(&mut self) -> Result<()> {
        self.mapping = self
            .new_mapping()
            .map_err(|error| failed("map", &self.path, &error))?;
        Ok(())
    }

    fn new_mapping(&self) -> io::Result<Option<MmapRaw>> {
        if self.file.metadata()?.len() == 0 {
            return Ok(None);
        }
        let mapping = match self.access {
            Access::Read => MmapOptions::new().map_raw_read_only(&self.file)?,
            Access::Write => MmapOptions::new().map_raw(&self.file)?,
        };
        mapping.advise(self.advice)?;
        Ok(Some(mapping))
    }
}

#[allow(unsafe_code)]
impl File for MappedFile {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping lives as long as this borrow, and changing the file takes `&mut self`.
        // The lock on the directory keeps other Restante processes from changing it.
        let whole = |mapping: &MmapRaw| unsafe {
            std::slice::from_raw_parts(mapping.as_ptr(), mapping.len())
        };
        self.mapping.as_ref().map_or(&[], whole)
    }

    fn resize(&mut self, length: usize) -> Result<()> {
        let (old, new) = (self.bytes().len() as u64, length as u64);
        self.mapping = None;
        let resized = if new > old {
            fallocate(&self.file, FallocateFlags::empty(), old, new - old).or_else(|error| {
                // A failed allocation may have taken some of the blocks.
                self.file.set_len(old).and(Err(error.into()))
            })
        } else {
            self.file.set_len(new)
        };
        self.map()?;
        resized.map_err(|error| full_or_failed("resize", &self.path, &error))
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let end = offset.checked_add(bytes.len());
        assert!(
            end.is_some_and(|end| end <= self.bytes().len()),
            "a write past the end of a file"
        );
        let has_small_folios = self.advice == Advice::Random && self.access == Access::Write;
        match &self.mapping {
            Some(mapping) if bytes.len() < LARGE_WRITE && has_small_folios => {
                // SAFETY: the range is within the mapping, which is writable, and `&mut self`
                // rules out any other reference into it.
                unsafe {
                    let target = mapping.as_mut_ptr().add(offset);
                    target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                }
                Ok(())
            }
            _ => {
                let written = self.file.write_all_at(bytes, offset as u64);
                written.map_err(|error| failed("write", &self.path, &error))
            }
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.file
            .sync_data()
            .map_err(|error| failed("flush", &self.path, &error))
    }

    /// Read-ahead makes large page-cache folios, and a store through the mapping dirties a whole one.
    fn expect_appends(&mut self) {
        self.advice = Advice::Random;
        if let Some(mapping) = &self.mapping {
            let _only_a_hint = mapping.advise(self.advice);
        }
    }
}
