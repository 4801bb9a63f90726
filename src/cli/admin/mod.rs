//! `restante admin`: a shell on the HTTP API, in the syntax of TIBCO EMS.

mod actions;
pub(super) mod api;
mod backlogs;
mod ems;
mod maintenance;
mod prompt;
mod show;
mod top;
mod verbs;
mod words;

use std::io::{BufRead, IsTerminal};

use getopts::{Matches, Options};

use self::api::Api;
use self::verbs::{Answer, Verb};
use self::words::Words;
use super::endpoint::Service;
use super::{Command, Explain, Failure, print};

pub const COMMAND: Command = Command {
    name: "admin",
    summary: "look at and manage a running broker",
    operands: "[COMMAND...]",
    description: "Runs one command, or those of a script, or with neither gives a prompt.\n\
        `restante admin help` lists the commands. The first that fails ends a script.",
    declare_options,
    run,
};

pub(super) const HTTP: Service = Service {
    variable: "RESTANTE_ADMIN_URL",
    plain_schemes: &["http"],
    tls_schemes: &["https"],
    default_port: 8161,
};

struct Shell {
    api: Api,
    prints_json: bool,
    /// A script goes on after a line that fails.
    ignores_errors: bool,
}

#[derive(PartialEq, Eq)]
enum Flow {
    Continue,
    Exit,
}

fn declare_options(options: &mut Options) {
    HTTP.declare_options(options);
    options.optflag("", "json", "print each answer as one line of JSON");
    options.optflag(
        "",
        "ignore",
        "go on with a script after an error, and fail at its end",
    );
    options.optopt(
        "",
        "script",
        "run the commands in this file, one a line",
        "FILE",
    );
}

fn run(matches: &Matches) -> Result<(), Failure> {
    let mut shell = Shell {
        api: Api::new(HTTP.endpoint(matches)?),
        prints_json: matches.opt_present("json"),
        ignores_errors: matches.opt_present("ignore"),
    };
    match (matches.opt_str("script"), &matches.free[..]) {
        (Some(_), [_, ..]) => Err(Failure::Usage(
            "give a script or a command, not both".into(),
        )),
        (Some(path), []) => {
            let file = std::fs::File::open(&path).explain(format_args!("cannot read {path}"))?;
            shell.run_script(&path, std::io::BufReader::new(file))
        }
        (None, []) if std::io::stdin().is_terminal() => prompt::converse(shell),
        (None, []) => shell.run_script("standard input", std::io::stdin().lock()),
        (None, arguments) => shell.run_line(&words::join(arguments), || true).map(drop),
    }
}

impl Shell {
    fn run_script(&mut self, name: &str, script: impl BufRead) -> Result<(), Failure> {
        let mut failures = 0;
        for (number, line) in (1..).zip(script.lines()) {
            let line = line
                .explain("the script has to be saved as UTF-8")
                .and_then(|line| match line.trim_end().contains('\r') {
                    true => Err(Failure::Failed(
                        "the script's lines end in a bare carriage return: save it with LF or CRLF"
                            .into(),
                    )),
                    false => Ok(line),
                });
            match line.and_then(|line| self.run_line(line.trim_start_matches('\u{feff}'), || true))
            {
                Ok(Flow::Continue) => {}
                Ok(Flow::Exit) => break,
                Err(Failure::Usage(cause) | Failure::Failed(cause)) => {
                    let cause = format!("{name}, line {number}: {cause}");
                    if !self.ignores_errors {
                        return Err(Failure::Failed(cause));
                    }
                    eprintln!("restante: {}", super::terminal::Escaped::line(&cause));
                    failures += 1;
                }
                Err(closed) => return Err(closed),
            }
        }
        match failures {
            0 => Ok(()),
            _ => Err(Failure::Failed(format!(
                "{name}: {failures} of its lines failed"
            ))),
        }
    }

    /// `approve` is asked before anything is destroyed.
    fn run_line(&mut self, line: &str, approve: impl FnOnce() -> bool) -> Result<Flow, Failure> {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            return Ok(Flow::Continue);
        }
        if ["exit", "quit"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(line))
        {
            return Ok(Flow::Exit);
        }
        let (verb, mut words) = Verb::find(Words::new(line))?;
        if verb.destroys() && !approve() {
            return Ok(Flow::Continue);
        }
        let Answer { json, text } =
            (verb.run)(&mut self.api, &mut words).map_err(|failure| match failure {
                Failure::Usage(cause) => Failure::Usage(format!("{cause}. Usage: {verb}")),
                other => other,
            })?;
        print(if self.prints_json && !json.is_null() {
            format!("{json}\n")
        } else {
            text
        })?;
        Ok(Flow::Continue)
    }
}
