//! Flushes that the kernel does while the loop goes on: Linux AIO's `IOCB_CMD_FDSYNC`, which
//! reports through an eventfd. Unlike io_uring it adds no thread to the process, and container
//! runtimes allow it by default.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use rustix::event::{EventfdFlags, eventfd};

/// The log, a checkpoint, an index, a compaction and a new segment each have one or two under way.
const MAX_FLUSHES: usize = 16;
const IOCB_CMD_FSYNC: u16 = 2;
const IOCB_CMD_FDSYNC: u16 = 3;
const IOCB_FLAG_RESFD: u32 = 1;

/// The kernel's `struct iocb`. A flush leaves every field zero that is not named here.
#[repr(C)]
#[derive(Default)]
struct Request {
    ticket: u64,
    _key_and_flags: [u32; 2],
    opcode: u16,
    _priority: i16,
    descriptor: u32,
    _transfer: [u64; 4],
    flags: u32,
    notifier: u32,
}

/// The kernel's `struct io_event`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Completion {
    ticket: u64,
    _request: u64,
    result: i64,
    _second_result: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// A file's bytes and length.
    Data,
    /// All that the system keeps about it, which for a directory is its names.
    All,
}

pub struct Aio {
    context: libc::c_ulong,
    notifier: OwnedFd,
    last_ticket: Cell<u64>,
    /// The results that nobody has fetched yet. It is `None` for a flush that is under way.
    results: RefCell<BTreeMap<u64, Option<i64>>>,
}

impl Aio {
    pub fn new() -> io::Result<Self> {
        let notifier = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let mut context: libc::c_ulong = 0;
        // SAFETY: the kernel writes one `c_ulong` through the pointer.
        checked(unsafe { libc::syscall(libc::SYS_io_setup, MAX_FLUSHES, &raw mut context) })?;
        Ok(Self {
            context,
            notifier,
            last_ticket: Cell::new(0),
            results: RefCell::default(),
        })
    }

    pub fn notifier(&self) -> BorrowedFd<'_> {
        self.notifier.as_fd()
    }

    /// Returns the flush's ticket. The kernel keeps the file open for as long as it needs it.
    pub fn submit(&self, file: BorrowedFd<'_>, scope: Scope) -> io::Result<u64> {
        let ticket = self.last_ticket.get() + 1;
        self.last_ticket.set(ticket);
        let mut request = Request {
            ticket,
            opcode: if scope == Scope::Data {
                IOCB_CMD_FDSYNC
            } else {
                IOCB_CMD_FSYNC
            },
            descriptor: file.as_raw_fd().cast_unsigned(),
            flags: IOCB_FLAG_RESFD,
            notifier: self.notifier.as_raw_fd().cast_unsigned(),
            ..Request::default()
        };

        let list = [&raw mut request];
        // SAFETY: the list holds one valid request, which the kernel copies before it returns.
        checked(unsafe {
            libc::syscall(libc::SYS_io_submit, self.context, 1_usize, list.as_ptr())
        })?;
        self.results.borrow_mut().insert(ticket, None);
        Ok(ticket)
    }

    /// The flush's outcome, or `None` while it is under way.
    pub fn poll(&self, ticket: u64) -> Option<io::Result<()>> {
        self.take(ticket).or_else(|| match self.collect(0) {
            Ok(()) => self.take(ticket),
            Err(error) => Some(Err(error)),
        })
    }

    pub fn wait(&self, ticket: u64) -> io::Result<()> {
        loop {
            match self.take(ticket) {
                Some(outcome) => return outcome,
                None => self.collect(1)?,
            }
        }
    }

    /// Nobody will ask for this flush's outcome.
    pub fn forget(&self, ticket: u64) {
        self.results.borrow_mut().remove(&ticket);
    }

    fn take(&self, ticket: u64) -> Option<io::Result<()>> {
        let result = (*self.results.borrow().get(&ticket)?)?;
        self.forget(ticket);
        Some(match result {
            0.. => Ok(()),
            error => Err(io::Error::from_raw_os_error(-error as i32)),
        })
    }

    /// Fetches the results that the kernel has, and blocks until there are `at_least` that many.
    fn collect(&self, at_least: usize) -> io::Result<()> {
        let mut completions = [Completion::default(); MAX_FLUSHES];
        let no_time_limit = ptr::null::<libc::timespec>();
        // SAFETY: the kernel writes at most `MAX_FLUSHES` completions into the array.
        let count = checked(unsafe {
            libc::syscall(
                libc::SYS_io_getevents,
                self.context,
                at_least,
                MAX_FLUSHES,
                completions.as_mut_ptr(),
                no_time_limit,
            )
        });
        let count = match count {
            Err(error) if error.kind() == ErrorKind::Interrupted => 0,
            count => count?,
        };
        let mut results = self.results.borrow_mut();
        for completion in &completions[..count] {
            results
                .entry(completion.ticket)
                .and_modify(|it| *it = Some(completion.result));
        }
        Ok(())
    }
}

impl Drop for Aio {
    fn drop(&mut self) {
        // SAFETY: the context is ours, and nothing uses it after this.
        unsafe { libc::syscall(libc::SYS_io_destroy, self.context) };
    }
}

fn checked(returned: libc::c_long) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}
