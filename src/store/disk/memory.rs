//! A disk on the heap, for a broker without a store.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Disk, File, Flush};
use crate::store::error::{Result, StoreError};

/// Clones share their files, so a test can start a second store on what the first one left.
#[derive(Clone)]
pub struct MemoryDisk(Rc<Volume>);

struct Volume {
    files: RefCell<BTreeMap<String, Home>>,
    capacity: u64,
    used: Cell<u64>,
    salts: Cell<u32>,
}

/// Where a file's bytes are kept while no handle has them.
type Home = Rc<Cell<Vec<u8>>>;

impl MemoryDisk {
    pub fn new(capacity: u64) -> Self {
        Self(Rc::new(Volume {
            files: RefCell::default(),
            capacity,
            used: Cell::new(0),
            salts: Cell::new(0),
        }))
    }

    pub fn used(&self) -> u64 {
        self.0.used.get()
    }

    fn handle(&self, home: Home) -> Box<dyn File> {
        let bytes = home.take();
        Box::new(MemoryFile {
            touched: bytes.len(),
            bytes,
            home,
            volume: self.0.clone(),
        })
    }
}

impl Disk for MemoryDisk {
    fn location(&self) -> String {
        "memory".into()
    }

    fn capacity(&self) -> u64 {
        self.0.capacity
    }

    fn available(&self) -> u64 {
        self.0.capacity - self.used()
    }

    /// Distinct is enough: no stale or foreign bytes can get into these files.
    fn fresh_salt(&mut self) -> u32 {
        self.0.salts.set(self.0.salts.get().wrapping_add(1));
        self.0.salts.get()
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.0.files.borrow().keys().cloned().collect())
    }

    fn create(&mut self, name: &str) -> Result<Box<dyn File>> {
        self.remove(name)?;
        let home = Home::default();
        self.0.files.borrow_mut().insert(name.into(), home.clone());
        Ok(self.handle(home))
    }

    fn open(&mut self, name: &str) -> Result<Option<Box<dyn File>>> {
        let home = self.0.files.borrow().get(name).cloned();
        Ok(home.map(|home| self.handle(home)))
    }

    fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        self.remove(to)?;
        let mut files = self.0.files.borrow_mut();
        let home = files
            .remove(from)
            .ok_or_else(|| StoreError::Io(format!("no file {from}")))?;
        files.insert(to.into(), home);
        Ok(())
    }

    fn remove(&mut self, name: &str) -> Result<()> {
        if let Some(home) = self.0.files.borrow_mut().remove(name) {
            self.0.used.set(self.used() - home.take().len() as u64);
        }
        Ok(())
    }

    fn flush_directory(&mut self) -> Box<dyn Flush> {
        Box::new(Ok(()))
    }
}

struct MemoryFile {
    bytes: Vec<u8>,
    /// From here on the bytes are zeros that were never written, and cost no memory.
    touched: usize,
    home: Home,
    volume: Rc<Volume>,
}

impl File for MemoryFile {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn resize(&mut self, length: usize) -> Result<()> {
        let used = self.volume.used.get() - self.bytes.len() as u64 + length as u64;
        if used > self.volume.capacity {
            return Err(StoreError::Full);
        }
        self.volume.used.set(used);
        if length > self.bytes.len() {
            let mut grown = vec![0; length];
            grown[..self.touched].copy_from_slice(&self.bytes[..self.touched]);
            self.bytes = grown;
        } else {
            self.touched = self.touched.min(length);
            self.bytes.truncate(length);
            self.bytes.shrink_to_fit();
        }
        Ok(())
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
        self.touched = self.touched.max(offset + bytes.len());
        Ok(())
    }

    fn flush(&mut self) -> Box<dyn Flush> {
        Box::new(Ok(()))
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        let is_removed = Rc::strong_count(&self.home) == 1;
        if is_removed {
            self.volume
                .used
                .set(self.volume.used.get() - self.bytes.len() as u64);
        }
        self.home.set(std::mem::take(&mut self.bytes));
    }
}
