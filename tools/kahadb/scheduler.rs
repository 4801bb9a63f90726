//! The journal of ActiveMQ's scheduler, which keeps each record for as long as it matters.

use std::collections::BTreeMap;
use std::path::Path;

use restante::cli::Failure;

use super::journal::{Journal, Location};
use super::records::Record;

pub struct Job {
    pub at: Location,
    pub due: i64,
    /// How often it has been published.
    pub runs: i32,
}

pub struct Jobs {
    pub journal: Journal,
    pub by_id: BTreeMap<String, Job>,
}

impl Jobs {
    pub fn read(folder: &Path) -> Result<Self, Failure> {
        let journal = Journal::open(folder)?
            .ok_or_else(|| Failure::Failed(format!("{} holds no journal", folder.display())))?;
        let mut by_id = BTreeMap::new();
        journal.scan(
            Location::default(),
            Location::default(),
            |at, record| match record {
                Record::AddJob(job) => {
                    _ = by_id.insert(
                        job.id,
                        Job {
                            at,
                            due: job.due,
                            runs: 0,
                        },
                    )
                }
                Record::Reschedule(next) => {
                    _ = by_id
                        .entry(next.id)
                        .and_modify(|job| (job.due, job.runs) = (next.due, next.runs))
                }
                Record::RemoveJob(id) => _ = by_id.remove(&id),
                Record::RemoveJobs(span) => {
                    by_id.retain(|_, job| !(span.from..=span.through).contains(&job.due))
                }
                _ => {}
            },
        )?;
        Ok(Self { journal, by_id })
    }
}
