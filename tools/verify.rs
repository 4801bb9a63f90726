//! `restante-tools verify`.

use std::fmt;

use getopts::Matches;
use restante::cli::{Command, Failure};
use restante::store::format::header::HEADER_LEN;
use serde::Serialize;

use crate::load::load;
use crate::survey::{Findings, Survey};
use crate::target::{Target, operand};

pub const COMMAND: Command = Command {
    name: "verify",
    summary: "check every record, index and checkpoint",
    operands: "DIRECTORY | FILE.seg",
    description: "Changes nothing. Exits with 0 if all is sound, and with 1 if anything is damaged,\n\
        naming each file and offset, and the messages affected.",
    declare_options: crate::declare_json,
    run,
};

#[derive(Serialize)]
struct Report {
    sound: bool,
    #[serde(flatten)]
    findings: Findings,
}

fn run(matches: &Matches) -> Result<(), Failure> {
    let (findings, advice) = match Target::open(matches)? {
        Target::Store(mut disk) => {
            let loaded = load(&mut disk)?;
            let directory = operand(matches)?.display().to_string();
            let advice = format!("`restante-tools repair {directory}` salvages the rest");
            (Survey::of(&mut disk, &loaded)?.findings, advice)
        }
        Target::Segment(file) => {
            let mut findings = Findings::default();
            findings.check_segment(&file, HEADER_LEN, |_, _| {});
            let advice = "verify the whole directory to learn which messages it hits";
            (findings, advice.into())
        }
    };
    let report = Report {
        sound: findings.is_sound(),
        findings,
    };
    let presented = crate::present(matches, &report);
    if !report.sound {
        return Err(Failure::Failed(format!("damage was found: {advice}")));
    }
    presented
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.sound {
            writeln!(formatter, "Sound.")
        } else {
            self.findings.fmt(formatter)
        }
    }
}
