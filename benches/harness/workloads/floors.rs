//! What the machine itself takes for the two things that a confirmed publish cannot do without.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, fallocate, syncfs};

use super::Case;
use crate::Result;
use crate::lab::Lab;
use crate::load::{Traffic, Work};
use crate::sample::Sample;

pub const FLUSH: &str = "flush";
pub const ROUND_TRIP: &str = "round trip";

const MESSAGE: [u8; Traffic::USUAL.size] = [b'm'; _];
const RECEIPT_BYTES: usize = 32;
const FILE_BYTES: u64 = 64 << 20;

/// `pwrite` and `fdatasync` of one message, at the end of what a preallocated file holds.
pub fn flush() -> Case {
    Case::new(FLUSH, |lab| {
        let directory = lab.directory()?;
        let file = File::create(directory.path().join("floor"))?;
        fallocate(&file, FallocateFlags::empty(), 0, FILE_BYTES)?;
        syncfs(&file)?;
        repeat(lab, |count| {
            file.write_all_at(&MESSAGE, count * MESSAGE.len() as u64 % FILE_BYTES)?;
            file.sync_data()
        })
    })
}

/// One message to another thread over loopback TCP, and a receipt back.
pub fn round_trip() -> Case {
    Case::new(ROUND_TRIP, |lab| {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut near = TcpStream::connect(listener.local_addr()?)?;
        let (far, _) = listener.accept()?;
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        std::thread::spawn(move || answer_until_closed(far));
        repeat(lab, |_| {
            near.write_all(&MESSAGE)?;
            near.read_exact(&mut [0; RECEIPT_BYTES])
        })
    })
}

fn answer_until_closed(mut socket: TcpStream) -> io::Result<()> {
    let mut message = MESSAGE;
    loop {
        socket.read_exact(&mut message)?;
        socket.write_all(&message[..RECEIPT_BYTES])?;
    }
}

fn repeat(lab: &Lab, mut step: impl FnMut(u64) -> io::Result<()>) -> Result<Sample> {
    let mut work = Work::lasting(Duration::ZERO);
    while work.elapsed < lab.run_length / 2 {
        let start = Instant::now();
        step(work.messages)?;
        let latency = start.elapsed();
        work.latencies.push(latency);
        work.elapsed += latency;
        work.messages += 1;
    }
    Ok(Sample::of(work))
}
