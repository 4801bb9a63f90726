//! What a command works on: a data directory, or one segment file in it.

use std::path::{Path, PathBuf};

use getopts::Matches;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use restante::cli::Failure;
use restante::store::disk::{Access, Disk, File, MappedDisk};
use restante::store::format::header::FileKind;
use restante::store::format::names::FileName;
use restante::store::replay::Inventory;

pub enum Target {
    Store(MappedDisk),
    Segment(SegmentFile),
}

impl Target {
    /// Fails while a broker holds the directory, whose files are then changing.
    pub fn open(matches: &Matches) -> Result<Self, Failure> {
        let path = operand(matches)?;
        if !path.is_file() {
            let disk = MappedDisk::open(&path, Access::Read)?;
            require_store(&disk)?;
            return Ok(Self::Store(disk));
        }
        let directory = path.parent().filter(|parent| *parent != Path::new(""));
        let mut disk = MappedDisk::open(directory.unwrap_or(Path::new(".")), Access::Read)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        SegmentFile::open(&mut disk, &name).map(Self::Segment)
    }
}

pub fn operand(matches: &Matches) -> Result<PathBuf, Failure> {
    match &matches.free[..] {
        [path] => Ok(path.into()),
        _ => Err(Failure::Usage("give exactly one path".into())),
    }
}

pub fn require_store(disk: &dyn Disk) -> Result<(), Failure> {
    if Inventory::take(disk)?.is_empty() {
        return Err(Failure::Failed(format!(
            "{} holds no Restante store",
            disk.location()
        )));
    }
    Ok(())
}

pub struct SegmentFile {
    pub name: String,
    pub salt: u32,
    pub has_good_header: bool,
    file: Box<dyn File>,
}

impl SegmentFile {
    /// The salt comes from the name that the store gave the file or, in a renamed copy, the header.
    pub fn open(disk: &mut dyn Disk, name: &str) -> Result<Self, Failure> {
        let file = disk
            .open(name)?
            .ok_or_else(|| Failure::Failed(format!("{name} is missing")))?;
        let in_header = FileKind::Segment.salt_of(name, file.bytes())?;
        let salt = match FileName::parse(name) {
            Some(FileName::Segment(named)) => named.salt,
            _ => in_header
                .ok_or_else(|| Failure::Failed(format!("{name} is not a Restante segment")))?,
        };
        Ok(Self {
            name: name.into(),
            salt,
            has_good_header: in_header == Some(salt),
            file,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        self.file.bytes()
    }
}

/// Shows only where standard error is a terminal.
pub fn progress(doing: &'static str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")
        .expect("the template is valid");
    ProgressBar::new(steps as u64)
        .with_style(style)
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear)
}
