//! What differs between the file systems that a store may lie on.

use std::fs;
use std::io;
use std::path::Path;

use rustix::fs::{IFlags, fstatfs, ioctl_getflags, ioctl_setflags};
use signal_hook::consts::SIGBUS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    Ext4,
    Xfs,
    Tmpfs,
    Btrfs,
    /// It has this magic number.
    Other(u32),
}

impl FileSystem {
    pub fn of(directory: &fs::File) -> io::Result<Self> {
        Ok(match fstatfs(directory)?.f_type as u32 {
            0xEF53 => Self::Ext4,
            0x5846_5342 => Self::Xfs,
            0x0102_1994 => Self::Tmpfs,
            0x9123_683E => Self::Btrfs,
            magic => Self::Other(magic),
        })
    }

    pub fn name(self) -> String {
        let name = match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "XFS",
            Self::Tmpfs => "tmpfs",
            Self::Btrfs => "Btrfs",
            Self::Other(0x6969) => "NFS",
            Self::Other(0x6573_5546) => "FUSE",
            Self::Other(0xFE53_4D42 | 0xFF53_4D42) => "SMB",
            Self::Other(0x2FC1_2FC1) => "ZFS",
            Self::Other(0x4D44) => "FAT",
            Self::Other(0x8584_58F6) => "ramfs",
            Self::Other(magic) => return format!("type {magic:#x}"),
        };
        name.to_owned()
    }

    /// Whether a write to an allocated block is sure to need no room. Elsewhere the store never
    /// writes through a mapping, where a failure is a signal instead of an error.
    pub fn overwrites_in_place(self) -> bool {
        matches!(self, Self::Ext4 | Self::Xfs | Self::Tmpfs)
    }

    /// Turns off Btrfs's copy-on-write for a new, empty file. With it, every second write to a
    /// block would need room that a full disk does not have, and the reserve would be no use.
    pub fn prepare_new_file(self, file: &fs::File) -> io::Result<()> {
        if self == Self::Btrfs {
            ioctl_setflags(file, ioctl_getflags(file)? | IFlags::NOCOW)?;
        }
        Ok(())
    }
}

/// Makes the process say why it stops when the system cannot read or write a page of a mapped file,
/// which it reports by `SIGBUS`. This holds for the rest of the process's life.
#[allow(unsafe_code)]
pub fn explain_bus_errors(directory: &Path) -> io::Result<()> {
    let message = format!(
        "restante: cannot read or write a file in {}: the drive has failed, its storage is cut off, \
         a snapshot has left no room to write, or another program has shortened the file\n",
        directory.display()
    );
    let stop = move || {
        let _nobody_to_tell = rustix::io::write(rustix::stdio::stderr(), message.as_bytes());
        signal_hook::low_level::exit(1)
    };
    // SAFETY: the handler only calls `write` and `_exit`, which are safe in a signal handler.
    unsafe { signal_hook::low_level::register(SIGBUS, stop) }.map(drop)
}
