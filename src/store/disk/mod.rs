//! The store's only way to a disk: one directory of mapped files.
//!
//! Until it is flushed, a change may or may not survive power loss, in any order and sector by
//! sector. That holds for a file's bytes and length, and for the directory's names.

mod aio;
pub mod backup_directory;
mod file_system;
mod mapped;
mod memory;
mod ownership;

use std::ops::Range;
use std::os::fd::BorrowedFd;

pub use file_system::explain_bus_errors;
pub use mapped::{Access, MappedDisk};
pub use memory::MemoryDisk;

use super::error::Result;

pub trait Disk {
    /// The directory, as messages name it.
    fn location(&self) -> String;

    /// The size of the whole file system, in bytes.
    fn capacity(&self) -> u64;

    /// The bytes that are free on the file system now.
    fn available(&self) -> u64;

    /// A number that nobody can predict.
    fn fresh_salt(&mut self) -> u32;

    fn list(&self) -> Result<Vec<String>>;

    /// Makes an empty file, in place of any of that name.
    fn create(&mut self, name: &str) -> Result<Box<dyn File>>;

    /// The store has at most one handle on a file at a time. `None` if there is no such file.
    fn open(&mut self, name: &str) -> Result<Option<Box<dyn File>>>;

    /// Handles stay valid. A file already called `to` is replaced.
    fn rename(&mut self, from: &str, to: &str) -> Result<()>;

    /// Succeeds if there is no such file.
    fn remove(&mut self, name: &str) -> Result<()>;

    /// Starts to make the directory's present names durable.
    #[track_caller]
    fn flush_directory(&mut self) -> Box<dyn Flush>;

    /// Whether another host may take the store over.
    fn is_shared(&self) -> bool {
        false
    }

    /// Fails if another broker has taken the store over.
    fn check_ownership(&self) -> Result<()> {
        Ok(())
    }

    /// Everything is flushed, and nothing more will be written.
    fn give_up_ownership(&mut self) -> Result<()> {
        Ok(())
    }

    /// Becomes readable each time a flush ends. `None` if flushes end before they return.
    fn flush_notifier(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

pub trait File {
    fn bytes(&self) -> &[u8];

    /// Growing allocates the new blocks, which read as zeros, so that no write can run out of room.
    fn resize(&mut self, length: usize) -> Result<()>;

    /// Overwrites bytes within the file's length.
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Starts to make the file's present bytes and length durable. The file may be changed or
    /// dropped meanwhile.
    #[track_caller]
    fn flush(&mut self) -> Box<dyn Flush>;

    /// A hint that the file, which is not yet cached, is about to take many small writes.
    fn expect_appends(&mut self) {}

    /// Whether these bytes can be read without waiting for the drive.
    fn is_cached(&self, _bytes: Range<usize>) -> bool {
        true
    }

    /// Starts to read these bytes from the drive, and does not wait for them.
    fn read_ahead(&self, _bytes: Range<usize>) {}
}

/// A flush that has been started. It never fails with `Full`.
#[must_use]
pub trait Flush {
    /// The outcome, once there is one. It is not asked for again after that.
    fn poll(&mut self) -> Option<Result<()>>;

    /// Blocks until the flush has ended.
    fn wait(&mut self) -> Result<()>;
}

/// A flush that ended before it returned.
impl Flush for Result<()> {
    fn poll(&mut self) -> Option<Self> {
        Some(self.clone())
    }

    fn wait(&mut self) -> Self {
        self.clone()
    }
}

fn names_in(directory: &std::path::Path) -> std::io::Result<Vec<String>> {
    std::fs::read_dir(directory)?
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}
