//! A simulated directory, and the faults that are in store for it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::Location;
use std::rc::Rc;

use restante::store::{Result, StoreError};

use super::SimulatedDisk;
use super::content::Content;
use crate::support::random::Random;

pub type Inode = Rc<RefCell<Content>>;
/// A place in the broker's source that flushes.
pub type Site = &'static Location<'static>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// One call fails.
    Error,
    /// The process dies in the call, so that no later one has any effect.
    Death,
}

/// An atomic change to the directory: a creation, a removal or, with both parts, a renaming.
pub struct NameChange {
    pub removed: Option<String>,
    pub added: Option<(String, Inode)>,
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, Inode>) {
        if let Some(name) = &self.removed {
            names.remove(name);
        }
        names.extend(self.added.clone());
    }
}

pub struct Volume {
    pub names: BTreeMap<String, Inode>,
    flushed_names: BTreeMap<String, Inode>,
    /// Each has the ticket that the next flush was to get.
    unflushed: Vec<(u64, NameChange)>,
    next_ticket: u64,
    /// Flushes end only when [`Self::advance_flushes`] lets them, or someone waits for them.
    pub flushes_late: bool,
    pub slow_flushes: BTreeSet<u64>,
    pub sector: usize,
    /// What other processes have left for the store.
    pub capacity: usize,
    pub random: Random,
    /// Before one in this many operations, `cuts` gets what a power cut would leave.
    pub cut_odds: Option<u64>,
    pub cuts: Vec<SimulatedDisk>,
    /// Strikes after this many more calls.
    pub coming: Option<(u64, Fault)>,
    pub struck: Option<Fault>,
    /// Flushes from here report success and do nothing.
    pub dropped_flush: Option<Site>,
    pub flush_sites: BTreeSet<Site>,
    /// The name that each renaming gave.
    pub published: Vec<String>,
}

impl Volume {
    pub fn new(names: BTreeMap<String, Inode>, sector: usize, random: Random) -> Self {
        Self {
            flushed_names: names.clone(),
            names,
            unflushed: Vec::new(),
            next_ticket: 0,
            flushes_late: false,
            slow_flushes: BTreeSet::new(),
            sector,
            capacity: usize::MAX,
            random,
            cut_odds: None,
            cuts: Vec::new(),
            coming: None,
            struck: None,
            dropped_flush: None,
            flush_sites: BTreeSet::new(),
            published: Vec::new(),
        }
    }

    pub fn used(&self) -> usize {
        let files = self.names.values();
        files.map(|file| file.borrow().cached.len()).sum()
    }

    /// Starts any call.
    pub fn call(&mut self) -> Result<()> {
        match (self.struck, &mut self.coming) {
            (Some(Fault::Death), _) => {}
            (_, Some((0, fault))) => (self.struck, self.coming) = (Some(*fault), None),
            (_, Some((calls, _))) => {
                *calls -= 1;
                return Ok(());
            }
            (_, None) => return Ok(()),
        }
        Err(StoreError::Io("a simulated fault".into()))
    }

    /// Starts a call that changes the disk. The one that a fault strikes may be half done.
    pub fn operate(&mut self) -> Operation {
        if self.struck == Some(Fault::Death) {
            return Operation::Void;
        }
        self.maybe_cut();
        match self.call() {
            Ok(()) => Operation::Whole,
            Err(_) if self.random.one_in(4) => Operation::Void,
            Err(_) => Operation::Struck,
        }
    }

    pub fn maybe_cut(&mut self) {
        if self.cut_odds.is_some_and(|odds| self.random.one_in(odds)) {
            let cut = self.after_power_cut();
            self.cuts.push(cut);
        }
    }

    pub fn change_names(&mut self, change: NameChange) -> Result<()> {
        let operation = self.operate();
        if operation != Operation::Void {
            change.apply(&mut self.names);
            self.unflushed.push((self.next_ticket, change));
        }
        operation.outcome()
    }

    pub fn start_flush(&mut self) -> u64 {
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        self.slow_flushes
            .extend(self.flushes_late.then_some(ticket));
        ticket
    }

    /// Lets some flushes end. Returns whether any was under way.
    pub fn advance_flushes(&mut self) -> bool {
        let had_any = !self.slow_flushes.is_empty();
        self.slow_flushes.retain(|_| self.random.one_in(2));
        had_any
    }

    pub fn flush_names(&mut self, ticket: u64) {
        for (_, change) in self
            .unflushed
            .extract_if(.., |(before, _)| *before <= ticket)
        {
            change.apply(&mut self.flushed_names);
        }
    }

    /// Whether a flush from there does anything.
    pub fn honours(&mut self, site: Site) -> bool {
        self.flush_sites.insert(site);
        self.dropped_flush != Some(site)
    }

    pub fn after_power_cut(&mut self) -> SimulatedDisk {
        let mut names = self.flushed_names.clone();
        let luck = self.random.below(5);
        for (_, change) in &self.unflushed {
            if self.random.below(4) < luck {
                change.apply(&mut names);
            }
        }
        let luck = self.random.below(5);
        for file in names.values_mut() {
            let survivor = file.borrow().survivor(luck, &mut self.random);
            *file = Rc::new(RefCell::new(survivor));
        }
        self.successor(names)
    }

    /// A volume of this size with these files, all of them flushed.
    pub fn successor(&mut self, names: BTreeMap<String, Inode>) -> SimulatedDisk {
        let mut next = Self::new(names, self.sector, self.random.split());
        next.capacity = self.capacity.max(next.used());
        SimulatedDisk(Rc::new(RefCell::new(next)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Whole,
    /// Has some effect, and fails.
    Struck,
    /// Has none, and fails.
    Void,
}

impl Operation {
    pub fn outcome(self) -> Result<()> {
        let fault = || StoreError::Io("a simulated fault".into());
        (self == Self::Whole).then_some(()).ok_or_else(fault)
    }
}
