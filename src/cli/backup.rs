//! `restante backup`: copies a running broker's store, and on later runs only what is new.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use getopts::Matches;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde::Deserialize;
use serde_json::Value;

use super::admin::{HTTP, api::Api};
use super::{Command, Explain, Failure, counted, print};
use crate::admin::BACKUP_CHUNK_BYTES;
use crate::store::BackupFile;
use crate::store::disk::{MappedDisk, backup_directory};
use crate::store::format::frame::{Found, Scan};
use crate::store::format::header::FileKind;
use crate::store::format::index;
use crate::store::format::names::{BACKUP_MARK, FileName};

pub const COMMAND: Command = Command {
    name: "backup",
    summary: "copy the store of a running broker",
    operands: "DIRECTORY",
    description: "\
Writes a store that holds everything confirmed before the backup began. Run again
on the same directory, it copies only what is new. If it is interrupted, the
earlier backup stays usable. To restore, run `restante serve --data` on a copy.",
    declare_options: |options| HTTP.declare_options(options),
    run,
};

/// An earlier copy of a segment is kept if this much of its end agrees with the broker's.
const COMPARED_BYTES: u64 = 4096;

#[derive(Deserialize)]
struct Listing {
    id: String,
    store: String,
    files: Vec<BackupFile>,
}

struct Copier {
    api: Api,
    id: String,
    directory: PathBuf,
    incoming: PathBuf,
    progress: ProgressBar,
    copied: u64,
    /// These are the files of the new backup so far.
    names: Vec<String>,
}

fn run(matches: &Matches) -> Result<(), Failure> {
    let [directory] = &matches.free[..] else {
        return Err(Failure::Usage("give one directory".into()));
    };
    let (directory, mut api) = (Path::new(directory), Api::new(HTTP.endpoint(matches)?));
    let in_directory = format!("cannot write to {}", directory.display());
    let early_lock = directory.exists().then(|| lock(directory)).transpose()?;
    let Listing { id, store, files } =
        Listing::deserialize(api.call("POST", "backup", &Vec::new(), &Value::Null)?)
            .explain("the broker's answer")?;
    let _lock = early_lock.map_or_else(|| lock(directory), Ok)?;
    if backup_directory::store_id(directory).is_some_and(|earlier| earlier != store) {
        return Err(Failure::Failed(format!(
            "{} holds the backup of another store than this broker's: choose another directory",
            directory.display()
        )));
    }
    let total = files
        .iter()
        .filter_map(|file| file.length)
        .map(u64::from)
        .sum();
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")
        .expect("the template is valid");
    let mut copier = Copier {
        api,
        id,
        directory: directory.into(),
        incoming: backup_directory::start(directory).explain(&in_directory)?,
        progress: ProgressBar::new(total).with_style(style),
        copied: 0,
        names: Vec::new(),
    };
    files
        .iter()
        .try_for_each(|file| copier.bring_up_to_date(file))?;
    backup_directory::commit(directory, &store, &copier.names).explain(&in_directory)?;
    copier.progress.finish_and_clear();
    copier.api.call(
        "POST",
        "backup/finish",
        &vec![("id", copier.id)],
        &Value::Null,
    )?;
    let (files, total, copied) = (
        counted(copier.names.len(), "file"),
        HumanBytes(total),
        HumanBytes(copier.copied),
    );
    print(format_args!(
        "Backed up {total} in {files}, and copied {copied} for it\n"
    ))
}

fn lock(directory: &Path) -> Result<MappedDisk, Failure> {
    let disk = MappedDisk::create(directory)?;
    if !directory.join(BACKUP_MARK).exists()
        && !backup_directory::store_files(directory)?.is_empty()
    {
        return Err(Failure::Failed(format!(
            "{} holds a store that a broker has served: choose another directory",
            directory.display()
        )));
    }
    Ok(disk)
}

/// The bytes of a segment or an index of the earlier backup, if it is there and has no damage.
fn read_intact(directory: &Path, name: &str) -> Option<Vec<u8>> {
    let bytes = fs::read(directory.join(name)).ok()?;
    let is_intact = match FileName::parse(name)? {
        FileName::Segment(segment) => {
            FileKind::Segment.salt_of(name, &bytes) == Ok(Some(segment.salt))
                && Scan::new(&bytes, segment.salt).all(|found| matches!(found, Found::Frame(_)))
        }
        FileName::Index(segment) => index::Listing::read(&bytes, segment.salt)
            .is_ok_and(|listing| listing.entries(&bytes).all(|entry| entry.is_ok())),
        FileName::Checkpoint(_) => false,
    };
    is_intact.then_some(bytes)
}

impl Copier {
    fn bring_up_to_date(
        &mut self,
        BackupFile {
            name,
            length,
            index,
        }: &BackupFile,
    ) -> Result<(), Failure> {
        if let Some(odd) = [name]
            .into_iter()
            .chain(index)
            .find(|name| FileName::parse(name).is_none())
        {
            return Err(Failure::Failed(format!(
                "the broker lists {odd:?}, which is no file of a store"
            )));
        }
        let length = length.map(u64::from);
        let kept = length
            .map(|length| self.agreeing_length(name, length))
            .transpose()?
            .unwrap_or(0);
        let is_unchanged = length == Some(kept);
        if is_unchanged {
            self.names.push(name.clone());
        } else if self
            .copy(name, kept)?
            .is_none_or(|copied| length.is_some_and(|length| copied != length))
        {
            return Err(Failure::Failed(format!(
                "the broker's file {name} is missing or cut short: run `restante-tools verify` on its store"
            )));
        }
        match index {
            Some(index) if is_unchanged && read_intact(&self.directory, index).is_some() => {
                self.names.push(index.clone())
            }
            Some(index) => drop(self.copy(index, 0)?),
            None => {}
        }
        self.progress.inc(length.unwrap_or(0));
        Ok(())
    }

    /// How much of the segment the earlier backup has.
    fn agreeing_length(&mut self, name: &str, length: u64) -> Result<u64, Failure> {
        let Some(earlier) = read_intact(&self.directory, name) else {
            return Ok(0);
        };
        let end = earlier.len() as u64;
        let start = end.saturating_sub(COMPARED_BYTES);
        let own = earlier[start as usize..].to_vec();
        Ok(
            if end <= length && self.fetch(name, start, own.len())? == Some(own) {
                end
            } else {
                0
            },
        )
    }

    /// Writes the file into the incoming folder, and returns its length. The first `kept` bytes
    /// come from the earlier backup. `None` if the broker has no such file.
    fn copy(&mut self, name: &str, kept: u64) -> Result<Option<u64>, Failure> {
        let Some(mut chunk) = self.fetch(name, kept, BACKUP_CHUNK_BYTES)? else {
            return Ok(None);
        };
        let path = self.incoming.join(name);
        let cannot_write = format!("cannot write {}", path.display());
        if kept > 0 {
            fs::copy(self.directory.join(name), &path).explain(&cannot_write)?;
        }
        let mut file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&path)
            .explain(&cannot_write)?;
        let mut length = kept;
        loop {
            file.write_all(&chunk).explain(&cannot_write)?;
            length += chunk.len() as u64;
            if chunk.len() < BACKUP_CHUNK_BYTES {
                break;
            }
            chunk = self
                .fetch(name, length, BACKUP_CHUNK_BYTES)?
                .ok_or_else(|| Failure::Failed(format!("the broker's file {name} has gone")))?;
        }
        file.sync_all().explain(&cannot_write)?;
        self.copied += length - kept;
        self.names.push(name.into());
        Ok(Some(length))
    }

    fn fetch(
        &mut self,
        name: &str,
        offset: u64,
        length: usize,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let query = vec![
            ("id", self.id.clone()),
            ("name", name.into()),
            ("offset", offset.to_string()),
            ("length", length.to_string()),
        ];
        self.api.download("backup/file", &query)
    }
}
