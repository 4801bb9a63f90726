//! The real disk. All of the project's `unsafe` is in this folder.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::rc::Rc;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

use super::aio::{Aio, Scope};
use super::file_system::FileSystem;
use super::ownership::{self, Ownership};
use super::{Disk, File, Flush, backup_directory, names_in};
use crate::random;
use crate::store::error::{Result, StoreError};
use crate::store::format::names::{LOCK, TEMP_SUFFIX};

/// From this size on, one `pwrite` is cheaper than a page fault for every 4 KiB.
const LARGE_WRITE: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Shares the directory with other readers, but not with a writer.
    Read,
    Write,
}

pub struct MappedDisk {
    path: Rc<Path>,
    /// Is locked too, for the sake of releases and readers that make no lock file.
    directory: fs::File,
    /// A reader of a store that no writer has opened since format 2 finds none.
    lock_file: Option<fs::File>,
    access: Access,
    file_system: FileSystem,
    capacity: u64,
    ownership: Option<Ownership>,
    /// `None` where flushes block.
    aio: Option<Rc<Aio>>,
}

impl MappedDisk {
    /// Makes the directory, private to its owner, unless it exists.
    pub fn create(path: &Path) -> Result<Self> {
        Self::make_directory(path)?;
        Self::open(path, Access::Write)
    }

    /// Like [`Self::create`], for a directory that a standby may take over.
    pub fn create_shared(path: &Path) -> Result<Self> {
        Self::make_directory(path)?;
        // An owner that has lost the lock on the file may still have the one on the directory.
        let mut disk = Self::lock(path, Access::Write, !ownership::has_owner(path))?;
        disk.ownership =
            Some(Ownership::take(path).map_err(|error| failed("take over", path, &error))?);
        Ok(disk)
    }

    fn make_directory(path: &Path) -> Result<()> {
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
        Ok(())
    }

    pub fn open(path: &Path, access: Access) -> Result<Self> {
        Self::lock(path, access, true)
    }

    fn lock(path: &Path, access: Access, locks_directory: bool) -> Result<Self> {
        let directory = fs::File::open(path).map_err(|error| failed("open", path, &error))?;
        let lock = |file: &fs::File| {
            let locked = match access {
                Access::Read => file.try_lock_shared(),
                Access::Write => file.try_lock(),
            };
            locked.map_err(|error| match error {
                TryLockError::WouldBlock => StoreError::Locked {
                    directory: path.display().to_string(),
                },
                TryLockError::Error(error) => failed("lock", path, &error),
            })
        };
        if locks_directory {
            lock(&directory)?;
        }
        let lock_path = path.join(LOCK);
        let lock_file = match options(access)
            .create(access == Access::Write)
            .open(&lock_path)
        {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened.map_err(|error| failed("open", &lock_path, &error))?),
        };
        lock_file.as_ref().map(lock).transpose()?;
        let measure = |error| failed("measure", path, &error);
        let volume = fstatvfs(&directory).map_err(|error| measure(error.into()))?;
        let file_system = FileSystem::of(&directory).map_err(measure)?;
        if backup_directory::is_incomplete(path) {
            if access == Access::Read {
                return Err(StoreError::Io(format!(
                    "the backup in {} is whole, but was interrupted while its files moved: run `restante backup` again, or start a broker on it",
                    path.display()
                )));
            }
            backup_directory::complete(path)
                .map_err(|error| failed("complete the backup in", path, &error))?;
        }
        if access == Access::Write && ownership::has_owner(path) {
            ownership::depose_owner(path, file_system)
                .map_err(|error| failed("take over", path, &error))?;
        }
        Ok(Self {
            path: path.into(),
            file_system,
            directory,
            lock_file,
            access,
            capacity: volume.f_blocks.saturating_mul(volume.f_frsize),
            ownership: None,
            aio: None,
        })
    }

    /// From here on the kernel flushes while the caller goes on, unless it refuses to.
    pub fn flush_in_background(&mut self) {
        // A flush of memory does nothing, and would only be slowed by the detour.
        if self.file_system == FileSystem::Tmpfs {
            return;
        }
        let tried = Aio::new().and_then(|aio| {
            aio.wait(aio.submit(self.directory.as_fd(), Scope::All)?)?;
            Ok(Rc::new(aio))
        });
        match tried {
            Ok(aio) => self.aio = Some(aio),
            Err(error) => log::warn!(
                "flushes will hold up all clients, because the kernel refuses Linux AIO: {error}"
            ),
        }
    }

    fn mapped(&self, file: fs::File, path: &Path) -> Result<Box<dyn File>> {
        // A temporary file stays open when it is renamed, so messages call it by its final name.
        let final_name = path
            .to_str()
            .and_then(|path| path.strip_suffix(TEMP_SUFFIX));
        let mut mapped = MappedFile {
            file,
            path: final_name.map_or(path, Path::new).into(),
            access: self.access,
            file_system: self.file_system,
            aio: self.aio.clone(),
            advice: Advice::Normal,
            mapping: None,
        };
        mapped.map()?;
        Ok(Box::new(mapped))
    }
}

fn options(access: Access) -> OpenOptions {
    let mut options = OpenOptions::new();
    options
        .read(true)
        .write(access == Access::Write)
        .mode(0o600);
    options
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

impl Drop for MappedDisk {
    /// Closing alone would leave the locks to any child process that another thread is starting.
    fn drop(&mut self) {
        for file in self.lock_file.iter().chain([&self.directory]) {
            let _closing_unlocks_too = file.unlock();
        }
    }
}

impl Disk for MappedDisk {
    fn location(&self) -> String {
        self.path.display().to_string()
    }

    fn capacity(&self) -> u64 {
        self.capacity
    }

    fn available(&self) -> u64 {
        fstatvfs(&self.directory)
            .map_or(0, |volume| volume.f_bavail.saturating_mul(volume.f_frsize))
    }

    fn fresh_salt(&mut self) -> u32 {
        random::number() as u32
    }

    fn list(&self) -> Result<Vec<String>> {
        names_in(&self.path).map_err(|error| failed("list", &self.path, &error))
    }

    fn create(&mut self, name: &str) -> Result<Box<dyn File>> {
        self.check_ownership()?;
        let path = self.path.join(name);
        let created = options(self.access).create(true).truncate(true).open(&path);
        let prepared =
            created.and_then(|file| self.file_system.prepare_new_file(&file).map(|()| file));
        match prepared {
            Ok(file) => self.mapped(file, &path),
            Err(error) => Err(full_or_failed("create", &path, &error)),
        }
    }

    fn open(&mut self, name: &str) -> Result<Option<Box<dyn File>>> {
        let path = self.path.join(name);
        match options(self.access).open(&path) {
            Ok(file) => self.mapped(file, &path).map(Some),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(failed("open", &path, &error)),
        }
    }

    fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        self.check_ownership()?;
        let from = self.path.join(from);
        fs::rename(&from, self.path.join(to))
            .map_err(|error| full_or_failed("rename", &from, &error))
    }

    fn remove(&mut self, name: &str) -> Result<()> {
        self.check_ownership()?;
        let path = self.path.join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(failed("remove", &path, &error))
            }
            _ => Ok(()),
        }
    }

    fn flush_directory(&mut self) -> Box<dyn Flush> {
        start_flush(self.aio.as_ref(), &self.directory, Scope::All, &self.path)
    }

    fn is_shared(&self) -> bool {
        self.ownership.is_some()
    }

    fn check_ownership(&self) -> Result<()> {
        self.ownership
            .as_ref()
            .map_or(Ok(()), Ownership::check)
            .map_err(|error| {
                StoreError::Io(format!(
                    "another broker has taken over {}, or its storage is cut off: {error}",
                    self.path.display()
                ))
            })
    }

    fn give_up_ownership(&mut self) -> Result<()> {
        self.ownership
            .take()
            .map_or(Ok(()), Ownership::give_up)
            .map_err(|error| failed("hand over", &self.path, &error))
    }

    fn flush_notifier(&self) -> Option<BorrowedFd<'_>> {
        self.aio.as_deref().map(Aio::notifier)
    }
}

/// A flush that the kernel has no room to queue blocks instead.
fn start_flush(
    aio: Option<&Rc<Aio>>,
    file: &fs::File,
    scope: Scope,
    path: &Rc<Path>,
) -> Box<dyn Flush> {
    if let Some(aio) = aio
        && let Ok(ticket) = aio.submit(file.as_fd(), scope)
    {
        return Box::new(BackgroundFlush {
            aio: aio.clone(),
            ticket,
            path: path.clone(),
        });
    }
    let flushed = match scope {
        Scope::Data => file.sync_data(),
        Scope::All => file.sync_all(),
    };
    Box::new(flushed.map_err(|error| failed("flush", path, &error)))
}

struct BackgroundFlush {
    aio: Rc<Aio>,
    ticket: u64,
    path: Rc<Path>,
}

impl Flush for BackgroundFlush {
    fn poll(&mut self) -> Option<Result<()>> {
        let flushed = self.aio.poll(self.ticket)?;
        Some(flushed.map_err(|error| failed("flush", &self.path, &error)))
    }

    fn wait(&mut self) -> Result<()> {
        let flushed = self.aio.wait(self.ticket);
        flushed.map_err(|error| failed("flush", &self.path, &error))
    }
}

impl Drop for BackgroundFlush {
    fn drop(&mut self) {
        self.aio.forget(self.ticket);
    }
}

struct MappedFile {
    file: fs::File,
    path: Rc<Path>,
    access: Access,
    file_system: FileSystem,
    aio: Option<Rc<Aio>>,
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
        // SAFETY: the mapping lives as long as this borrow, and changing the file takes `&mut
        // self`. The lock on the directory keeps other Restante processes from changing it.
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
        resized.map_err(|error| match error.kind() {
            ErrorKind::Unsupported => StoreError::Io(format!(
                "cannot keep a store in {}: its file system ({}) cannot allocate room ahead of a \
                 write (fallocate)",
                self.path.parent().unwrap_or(&self.path).display(),
                self.file_system.name()
            )),
            _ => full_or_failed("resize", &self.path, &error),
        })
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let end = offset.checked_add(bytes.len());
        assert!(
            end.is_some_and(|end| end <= self.bytes().len()),
            "a write past the end of a file"
        );
        let has_small_folios = self.advice == Advice::Random && self.access == Access::Write;
        let may_store = has_small_folios && self.file_system.overwrites_in_place();
        match &self.mapping {
            Some(mapping) if bytes.len() < LARGE_WRITE && may_store => {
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

    fn flush(&mut self) -> Box<dyn Flush> {
        start_flush(self.aio.as_ref(), &self.file, Scope::Data, &self.path)
    }

    fn is_cached(&self, bytes: Range<usize>) -> bool {
        // There is no drive, and a page that was allocated but never written would never come.
        if self.file_system == FileSystem::Tmpfs {
            return true;
        }
        let page = rustix::param::page_size();
        let end = bytes.end.min(self.bytes().len());
        let wanted = &self.bytes()[(bytes.start / page * page).min(end)..end];
        let mut pages = vec![1_u8; wanted.len().div_ceil(page)];
        // SAFETY: the range is mapped, and `pages` has a byte for each of its pages. A failed call
        // leaves them as they are, so that the caller goes on to read.
        unsafe {
            libc::mincore(
                wanted.as_ptr().cast_mut().cast(),
                wanted.len(),
                pages.as_mut_ptr(),
            )
        };
        pages.iter().all(|page| page & 1 == 1)
    }

    fn read_ahead(&self, bytes: Range<usize>) {
        // The kernel cuts each request down to the drive's read-ahead size, which may be this
        // small.
        const REQUEST_BYTES: usize = 128 << 10;
        let Some(mapping) = &self.mapping else { return };
        let end = bytes.end.min(mapping.len());
        for start in (bytes.start..end).step_by(REQUEST_BYTES) {
            let _only_a_hint =
                mapping.advise_range(Advice::WillNeed, start, REQUEST_BYTES.min(end - start));
        }
    }

    /// Read-ahead makes large page-cache folios, and a store through the mapping dirties a whole
    /// one.
    fn expect_appends(&mut self) {
        self.advice = Advice::Random;
        if let Some(mapping) = &self.mapping {
            let _only_a_hint = mapping.advise(self.advice);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_process_that_has_inherited_the_locks_does_not_keep_them() {
        let directory = tempfile::tempdir().unwrap();
        let disk = MappedDisk::create(directory.path()).unwrap();
        let locked = [&disk.directory, disk.lock_file.as_ref().unwrap()];
        let _inherited = locked.map(|file| file.try_clone().unwrap());
        drop(disk);
        assert!(MappedDisk::create(directory.path()).is_ok());
    }
}
