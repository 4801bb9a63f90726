//! Checkpoints: the whole state at one position of the log, written in slices.
//!
//! After the header come frames whose first byte is a table's number, followed by rows of that
//! table. The last frame starts with 255 and holds the position and the counters.

use super::error::Result;
use super::format::encode;
use super::format::frame::{Found, Head, Scan};
use super::format::header::FileKind;
use super::format::names::checkpoint_file;
use super::space::{Need, Space};
use super::state::{Counters, State};
use super::temp_file::TempFile;
use super::{LaneId, Position};

const LAST_FRAME: u8 = 255;

pub struct CheckpointWriter {
    pub file: TempFile,
    pub position: Position,
    salt: u32,
    counters: Counters,
    next_table: usize,
}

impl CheckpointWriter {
    /// `state` has to reflect exactly the records before `position`.
    pub fn start(space: &mut Space, state: &mut State, position: Position) -> Result<Self> {
        let file = TempFile::start(space, checkpoint_file(position), Need::Checkpoint)?;
        state
            .tables()
            .into_iter()
            .for_each(|table| table.start_snapshot());
        let salt = space.disk.fresh_salt();
        Ok(Self {
            file,
            position,
            salt,
            counters: state.counters,
            next_table: 0,
        })
    }

    /// Returns whether the file is complete.
    pub fn write_slice(&mut self, space: &mut Space, state: &mut State) -> Result<bool> {
        // Encoding rows takes longer than copying records.
        let enough = space.geometry.slice() / 8;
        let (mut out, written) = (Vec::new(), self.file.written());
        if written == 0 {
            out.extend(FileKind::Checkpoint.header(self.salt));
        }
        let mut tables = state.tables();
        while let Some(table) = tables
            .get_mut(self.next_table)
            .filter(|_| out.len() < enough)
        {
            Head::at(written + out.len()).frame(self.salt, &mut out, |body| {
                body.push(self.next_table as u8);
                self.next_table += usize::from(table.save(body, enough));
            });
        }
        let is_complete = self.next_table == tables.len();
        if is_complete {
            let last = (LAST_FRAME, self.position, self.counters);
            Head::at(written + out.len()).frame(self.salt, &mut out, |body| encode(&last, body));
        }
        self.file.append(space, &out)?;
        Ok(is_complete)
    }

    pub fn abandon(self, space: &mut Space, state: &mut State) -> Result<()> {
        state
            .tables()
            .into_iter()
            .for_each(|table| table.drop_snapshot());
        self.file.abandon(space)
    }
}

/// The state that a checkpoint file holds, or `None` if any part of it is damaged.
pub fn read_checkpoint(position: Position, file: &[u8]) -> Result<Option<State>> {
    let salt = FileKind::Checkpoint.salt_of(&checkpoint_file(position), file)?;
    Ok(salt.and_then(|salt| read_tables(position, Scan::new(file, salt))))
}

fn read_tables(position: Position, scan: Scan<'_>) -> Option<State> {
    let mut state = State::default();
    for found in scan {
        let Found::Frame(frame) = found else {
            return None;
        };
        let (table, rows) = frame.body.split_first()?;
        if *table == LAST_FRAME {
            let (reflects, counters): (Position, Counters) = postcard::from_bytes(rows).ok()?;
            state.counters = counters;
            state.derive();
            let has_stray_cursor = state
                .cursors
                .iter()
                .any(|(id, _)| id.lane == LaneId::CATALOG || state.lanes.get(&id.lane).is_none());
            return (reflects == position && !has_stray_cursor).then_some(state);
        }
        state
            .tables()
            .get_mut(usize::from(*table))?
            .load(rows)
            .ok()?;
    }
    None
}
