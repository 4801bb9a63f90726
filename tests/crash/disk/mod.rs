//! A disk that does the worst that docs/guarantees.md allows a file system.

mod content;
mod volume;

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::panic::Location;
use std::rc::Rc;

use restante::store::disk::{Disk, File, Flush};
use restante::store::{Result, StoreError};

use self::content::Content;
pub use self::volume::{Fault, Site};
use self::volume::{Inode, NameChange, Operation, Volume};
use crate::support::random::Random;

/// Clones are the same disk.
#[derive(Clone)]
pub struct SimulatedDisk(Rc<RefCell<Volume>>);

impl SimulatedDisk {
    pub fn new(sector: usize, random: Random) -> Self {
        let volume = Volume::new(BTreeMap::new(), sector, random);
        Self(Rc::new(RefCell::new(volume)))
    }

    pub fn volume(&self) -> RefMut<'_, Volume> {
        self.0.borrow_mut()
    }

    pub fn after_power_cut(&self) -> Self {
        self.volume().after_power_cut()
    }

    /// Another disk with what a process would read from this one.
    pub fn copy(&self) -> Self {
        let files = self.names().into_iter().map(|name| {
            let inode = self.inode(self.read(&name));
            (name, inode)
        });
        let files = files.collect();
        self.volume().successor(files)
    }

    pub fn names(&self) -> Vec<String> {
        self.volume().names.keys().cloned().collect()
    }

    pub fn read(&self, name: &str) -> Rc<Vec<u8>> {
        self.volume().names[name].borrow().cached.clone()
    }

    /// Changes a file behind the store's back.
    pub fn damage(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.read(name);
        change(Rc::make_mut(&mut bytes));
        let content = Content::flushed(bytes, self.volume().sector);
        *self.volume().names[name].borrow_mut() = content;
    }

    /// Another process takes all the room that is free.
    pub fn fill(&self) {
        let mut volume = self.volume();
        volume.capacity = volume.used();
    }

    fn inode(&self, bytes: Rc<Vec<u8>>) -> Inode {
        Rc::new(RefCell::new(Content::flushed(bytes, self.volume().sector)))
    }

    fn handle(&self, inode: Inode) -> Box<dyn File> {
        let mapping = Some(inode.borrow().cached.clone());
        let disk = self.clone();
        Box::new(SimulatedFile {
            disk,
            inode,
            mapping,
        })
    }
}

impl Disk for SimulatedDisk {
    fn location(&self) -> String {
        "simulated".into()
    }

    fn capacity(&self) -> u64 {
        self.volume().capacity as u64
    }

    fn available(&self) -> u64 {
        let volume = self.volume();
        volume.capacity.saturating_sub(volume.used()) as u64
    }

    fn fresh_salt(&mut self) -> u32 {
        self.volume().random.below(1 << 32) as u32
    }

    fn list(&self) -> Result<Vec<String>> {
        self.volume().call()?;
        Ok(self.names())
    }

    fn create(&mut self, name: &str) -> Result<Box<dyn File>> {
        let inode = self.inode(Rc::default());
        let (removed, added) = (None, Some((name.into(), inode.clone())));
        self.volume().change_names(NameChange { removed, added })?;
        Ok(self.handle(inode))
    }

    fn open(&mut self, name: &str) -> Result<Option<Box<dyn File>>> {
        self.volume().call()?;
        let inode = self.volume().names.get(name).cloned();
        Ok(inode.map(|inode| self.handle(inode)))
    }

    fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        let mut volume = self.volume();
        volume.published.push(to.into());
        let added = Some((to.into(), volume.names[from].clone()));
        let removed = Some(from.into());
        volume.change_names(NameChange { removed, added })
    }

    fn remove(&mut self, name: &str) -> Result<()> {
        let mut volume = self.volume();
        let (removed, added) = (volume.names.contains_key(name).then(|| name.into()), None);
        volume.change_names(NameChange { removed, added })
    }

    fn flush_directory(&mut self) -> Box<dyn Flush> {
        SimulatedFlush::start(self, None, Location::caller())
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    inode: Inode,
    /// Let go of during a change, which would otherwise have to copy the bytes.
    mapping: Option<Rc<Vec<u8>>>,
}

impl SimulatedFile {
    fn change(&mut self, change: impl FnOnce(&mut Content, Operation, &mut Volume)) -> Result<()> {
        let mut volume = self.disk.volume();
        let operation = volume.operate();
        if operation != Operation::Void {
            self.mapping = None;
            change(&mut self.inode.borrow_mut(), operation, &mut volume);
            self.mapping = Some(self.inode.borrow().cached.clone());
        }
        operation.outcome()
    }
}

impl File for SimulatedFile {
    fn bytes(&self) -> &[u8] {
        self.mapping.as_ref().unwrap()
    }

    fn resize(&mut self, length: usize) -> Result<()> {
        let growth = length.saturating_sub(self.bytes().len());
        let volume = self.disk.volume();
        if growth > volume.capacity.saturating_sub(volume.used()) {
            return Err(StoreError::Full);
        }
        drop(volume);
        self.change(|content, _, _| content.resize(length))
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.change(|content, operation, volume| {
            let done = match operation {
                Operation::Whole => bytes.len(),
                _ => volume.random.index(bytes.len() + 1),
            };
            content.write(offset, &bytes[..done], &mut volume.random);
        })
    }

    fn flush(&mut self) -> Box<dyn Flush> {
        SimulatedFlush::start(&self.disk, Some(self.inode.clone()), Location::caller())
    }
}

/// It has its effect, or fails, only at its end.
struct SimulatedFlush {
    disk: SimulatedDisk,
    /// It is `None` for the directory.
    inode: Option<Inode>,
    ticket: u64,
    is_honoured: bool,
}

impl SimulatedFlush {
    fn start(disk: &SimulatedDisk, inode: Option<Inode>, site: Site) -> Box<dyn Flush> {
        let mut volume = disk.volume();
        let (ticket, is_honoured) = (volume.start_flush(), volume.honours(site));
        if let Some(inode) = inode.as_ref().filter(|_| is_honoured) {
            inode.borrow_mut().start_flush(ticket);
        }
        Box::new(Self {
            disk: disk.clone(),
            inode,
            ticket,
            is_honoured,
        })
    }
}

impl Flush for SimulatedFlush {
    fn poll(&mut self) -> Option<Result<()>> {
        let is_under_way = self.disk.volume().slow_flushes.contains(&self.ticket);
        (!is_under_way).then(|| self.wait())
    }

    fn wait(&mut self) -> Result<()> {
        let mut volume = self.disk.volume();
        volume.slow_flushes.remove(&self.ticket);
        let operation = volume.operate();
        let fails = operation == Operation::Struck && volume.struck == Some(Fault::Error);
        match &self.inode {
            Some(inode) if fails || operation == Operation::Whole => inode
                .borrow_mut()
                .finish_flush(self.ticket, fails, &mut volume.random),
            None if self.is_honoured && operation == Operation::Whole => {
                volume.flush_names(self.ticket)
            }
            _ => {}
        }
        operation.outcome()
    }
}
