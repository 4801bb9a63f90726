//! The store's only way to a disk: one directory of mapped files.
//!
//! Until it is flushed, a change may or may not survive power loss, in any order and sector by
//! sector. That holds for a file's bytes and length, and for the directory's names.

mod mapped;
mod memory;

pub use mapped::{Access, MappedDisk};
pub use memory::MemoryDisk;

use super::error::Result;

pub trait Disk {
    /// The directory, as messages name it.
    fn location(&self) -> String;

    /// The size of the whole file system, in bytes.
    fn capacity(&self) -> u64;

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

    /// Makes the directory's names durable. Never fails with `Full`.
    #[track_caller]
    fn flush_directory(&mut self) -> Result<()>;
}

pub trait File {
    fn bytes(&self) -> &[u8];

    /// Growing allocates the new blocks, which read as zeros, so that no write can run out of room.
    fn resize(&mut self, length: usize) -> Result<()>;

    /// Overwrites bytes within the file's length.
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Makes the file's bytes and length durable. Never fails with `Full`.
    #[track_caller]
    fn flush(&mut self) -> Result<()>;

    /// A hint that the file, which is not yet cached, is about to take many small writes.
    fn expect_appends(&mut self) {}
}
