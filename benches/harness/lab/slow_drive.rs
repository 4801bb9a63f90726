//! A drive whose flush takes as long as a cloud volume's: ext4 on a loop device, whose backing
//! file is served through FUSE with a delay in `fsync`.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    BackgroundSession, Config, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, INodeNo,
    LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyEmpty, ReplyOpen, ReplyWrite, Request,
    WriteFlags,
};
use tempfile::TempDir;

use super::output_of;
use crate::Result;

const FLUSH_TIME: Duration = Duration::from_millis(2);
const BYTES: u64 = 8 << 30;

pub struct SlowDrive {
    mount_point: PathBuf,
    _session: BackgroundSession,
    _home: TempDir,
}

impl SlowDrive {
    pub fn is_possible() -> bool {
        let opens = |device| OpenOptions::new().write(true).open(device).is_ok();
        rustix::process::geteuid().is_root() && opens("/dev/fuse") && opens("/dev/loop-control")
    }

    pub fn mount(home: TempDir) -> Result<Self> {
        let [image, device, mount_point] =
            ["image", "device", "mount"].map(|name| home.path().join(name));
        let file = File::create_new(&image)?;
        file.set_len(BYTES)?;
        let eager = "lazy_itable_init=0,lazy_journal_init=0";
        run(Command::new("/usr/sbin/mkfs.ext4")
            .args(["-q", "-T", "largefile", "-E", eager])
            .arg(&image))?;
        File::create_new(&device)?;
        let session = fuser::spawn_mount(DelayedFile(file), &device, &Config::default())?;
        fs::create_dir(&mount_point)?;
        run(Command::new("mount")
            .args(["-o", "loop"])
            .args([&device, &mount_point]))?;
        Ok(Self {
            mount_point,
            _session: session,
            _home: home,
        })
    }

    pub fn path(&self) -> &Path {
        &self.mount_point
    }
}

impl Drop for SlowDrive {
    fn drop(&mut self) {
        if let Err(cause) = run(Command::new("umount").arg(&self.mount_point)) {
            eprintln!("{cause}");
        }
    }
}

fn run(command: &mut Command) -> Result<()> {
    Ok(output_of(command)
        .map(drop)
        .ok_or_else(|| format!("{command:?} failed"))?)
}

/// A file system that is one file. It never flushes that file, so that the delay is the whole cost.
struct DelayedFile(File);

impl Filesystem for DelayedFile {
    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = FileAttr {
            ino,
            size: BYTES,
            blocks: BYTES / 512,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: FileType::RegularFile,
            perm: 0o600,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: 4096,
        };
        reply.attr(&Duration::from_secs(3600), &attributes);
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::empty());
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut bytes = vec![0; size as usize];
        match self.0.read_at(&mut bytes, offset) {
            Ok(length) => reply.data(&bytes[..length]),
            Err(cause) => reply.error(cause.into()),
        }
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        match self.0.write_all_at(bytes, offset) {
            Ok(()) => reply.written(bytes.len() as u32),
            Err(cause) => reply.error(cause.into()),
        }
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        std::thread::sleep(FLUSH_TIME);
        reply.ok();
    }
}
