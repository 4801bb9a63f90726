//! The command line: the table of subcommands, and what they share.

mod client;
mod failure;
mod hash_password;
mod printer;
mod publish;
mod serve;
pub mod stream;
mod subscribe;
pub mod terminal;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;
use std::str::FromStr;

use getopts::{Matches, Options};

pub use failure::{Explain, Failure};

const COMMANDS: &[Command] = &[
    serve::COMMAND,
    publish::COMMAND,
    subscribe::COMMAND,
    hash_password::COMMAND,
];

/// One subcommand. `--help`, error messages and exit codes are seen to for it.
pub struct Command {
    pub name: &'static str,
    /// One line for the list of commands.
    pub summary: &'static str,
    /// What follows `[OPTIONS]` in the usage line. If empty, the command refuses operands.
    pub operands: &'static str,
    /// The paragraphs of `--help` above the options.
    pub description: &'static str,
    pub declare_options: fn(&mut Options),
    pub run: fn(&Matches) -> Result<(), Failure>,
}

/// Runs the command that `arguments` name. They do not include the program's own name.
pub fn run(mut arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let Some(first) = arguments.next() else {
        eprint!("{}", overview());
        return ExitCode::from(failure::USAGE_CODE);
    };
    let (program, outcome) = match find(&first) {
        Some(command) => (command.program(), command.invoke(arguments)),
        None => (
            "restante".to_owned(),
            run_builtin(&first.to_string_lossy(), arguments.next()),
        ),
    };
    outcome.map_or_else(|failure| failure.report(&program), |()| ExitCode::SUCCESS)
}

/// The value of the option `name`, if it was given.
pub fn parse_option<T>(matches: &Matches, name: &str) -> Result<Option<T>, Failure>
where
    T: FromStr<Err: Display>,
{
    let text = matches.opt_str(name);
    text.map(|text| parse_value(name, &text)).transpose()
}

/// One value of the option `name`.
pub fn parse_value<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T, Failure> {
    text.parse()
        .map_err(|cause| Failure::Usage(format!("--{name} {text:?}: {cause}")))
}

/// Writes to standard output. Unlike `print!`, it does not panic when the reader has left.
pub fn print(text: impl Display) -> Result<(), Failure> {
    let mut output = std::io::stdout().lock();
    write!(output, "{text}")
        .and_then(|()| output.flush())
        .map_err(Failure::from_output)
}

fn find(name: &OsString) -> Option<&'static Command> {
    COMMANDS.iter().find(|command| name == command.name)
}

fn run_builtin(name: &str, operand: Option<OsString>) -> Result<(), Failure> {
    match name {
        "-V" | "--version" => print(format_args!("restante {}\n", env!("CARGO_PKG_VERSION"))),
        "-h" | "--help" | "help" => match operand.as_ref().and_then(find) {
            Some(command) => print(command.help()),
            None => print(overview()),
        },
        _ => Err(Failure::Usage(format!("unknown command {name:?}"))),
    }
}

fn overview() -> String {
    let commands: String = COMMANDS
        .iter()
        .map(|command| format!("    {:<16}{}\n", command.name, command.summary))
        .collect();
    format!(
        "{}.\n\n\
         Usage: restante COMMAND [OPTIONS]\n       restante --version\n\n\
         Commands:\n{commands}\n\
         `restante COMMAND --help` describes a command.\n\
         Exit codes: 0 success, 1 failure, 2 a mistake on the command line.\n",
        env!("CARGO_PKG_DESCRIPTION")
    )
}

impl Command {
    fn program(&self) -> String {
        format!("restante {}", self.name)
    }

    fn options(&self) -> Options {
        let mut options = Options::new();
        (self.declare_options)(&mut options);
        options.optflag("h", "help", "print this help");
        options
    }

    fn help(&self) -> String {
        let usage = format!("Usage: {} [OPTIONS] {}", self.program(), self.operands);
        let brief = format!("{}\n\n{}", usage.trim_end(), self.description.trim_end());
        self.options().usage(&brief)
    }

    fn invoke(&self, arguments: impl Iterator<Item = OsString>) -> Result<(), Failure> {
        let matches = self.options().parse(arguments)?;
        if matches.opt_present("help") {
            return print(self.help());
        }
        match matches.free.first() {
            Some(operand) if self.operands.is_empty() => {
                Err(Failure::Usage(format!("unexpected argument {operand:?}")))
            }
            _ => (self.run)(&matches),
        }
    }
}
