//! The interactive prompt, with history and completion.

use std::cell::RefCell;
use std::collections::BTreeSet;

use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Context, Editor};

use super::actions::title;
use super::api::items;
use super::verbs::VERBS;
use super::words::quote;
use super::{Flow, Shell};
use crate::cli::terminal::Escaped;
use crate::cli::{Explain, Failure, print};

const HISTORY_FILE: &str = ".restante_history";
const MAX_NAMES_OFFERED: usize = 200;

pub fn converse(mut shell: Shell) -> Result<(), Failure> {
    let overview = shell.api.get("overview", &Vec::new())?;
    let version = Escaped::line(overview["version"].as_str().unwrap_or_default());
    print(format_args!(
        "Restante {version}. `help` lists the commands, and Tab completes them.\n"
    ))?;
    let shell = RefCell::new(shell);
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .build();
    let mut editor = Editor::<Completion<'_>, FileHistory>::with_config(config)
        .explain("cannot use the terminal")?;
    editor.set_helper(Some(Completion(&shell)));
    let history = std::env::home_dir().map(|home| home.join(HISTORY_FILE));
    // The shell works without a history, so a home directory that it cannot use is no error.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    loop {
        let line = match editor.readline("restante> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line.explain("cannot read the terminal")?,
        };
        let _ = editor.add_history_entry(&line);
        let _ = history.as_ref().map(|path| editor.append_history(path));
        let approve = || {
            editor
                .readline("Are you sure? [y/N] ")
                .is_ok_and(|answer| answer.trim().to_lowercase().starts_with('y'))
        };
        match shell.borrow_mut().run_line(&line, approve) {
            Ok(Flow::Continue) => {}
            Ok(Flow::Exit) => return Ok(()),
            Err(Failure::Usage(cause) | Failure::Failed(cause)) => {
                eprintln!("Error: {}", Escaped::line(&cause))
            }
            Err(closed) => return Err(closed),
        }
    }
}

struct Completion<'a>(&'a RefCell<Shell>);

impl Completion<'_> {
    /// The names of what exists, asked of the broker.
    fn names(&self, noun: &str, typed: &str) -> Option<Vec<String>> {
        let search = typed.trim_start_matches('"').rsplit(':').next()?;
        let mut shell = self.0.try_borrow_mut().ok()?;
        let page = shell
            .api
            .pages(
                &format!("{noun}s"),
                &vec![("search", search.into())],
                MAX_NAMES_OFFERED,
            )
            .ok()?;
        let names = items(&page).iter().filter_map(|item| match noun {
            "durable" => Some(title(item)),
            _ => item["name"].as_str().map(String::from),
        });
        let printable = names.filter(|name| Escaped::line(name).to_string() == *name);
        Some(
            printable
                .map(|name| quote(&name))
                .filter(|name| name.starts_with(typed))
                .collect(),
        )
    }
}

impl Completer for Completion<'_> {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        position: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let (before, typed) = line[..position]
            .rsplit_once(' ')
            .unwrap_or(("", &line[..position]));
        let (before, start) = (before.to_lowercase(), position - typed.len());
        let candidates = match before.split_whitespace().collect::<Vec<_>>()[..] {
            ["create", "durable"] => self.names("topic", typed).unwrap_or_default(),
            [_, noun @ ("topic" | "queue" | "durable")] => {
                self.names(noun, typed).unwrap_or_default()
            }
            ref given => {
                let following = VERBS.iter().filter_map(|verb| {
                    verb.keywords
                        .split(' ')
                        .collect::<Vec<_>>()
                        .strip_prefix(given)?
                        .first()
                        .copied()
                });
                let keywords: BTreeSet<_> = following
                    .filter(|keyword| keyword.starts_with(&typed.to_lowercase()))
                    .collect();
                keywords
                    .into_iter()
                    .map(|keyword| format!("{keyword} "))
                    .collect()
            }
        };
        Ok((start, candidates))
    }
}

impl rustyline::Helper for Completion<'_> {}
impl rustyline::highlight::Highlighter for Completion<'_> {}
impl rustyline::validate::Validator for Completion<'_> {}
impl rustyline::hint::Hinter for Completion<'_> {
    type Hint = String;
}
