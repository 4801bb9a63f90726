//! The command line: the table of subcommands, and what they share.

mod admin;
mod backup;
mod client;
mod endpoint;
mod failure;
mod hash_password;
mod printer;
mod publish;
mod serve;
pub mod stream;
mod subscribe;
pub mod table;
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
    admin::COMMAND,
    backup::COMMAND,
    hash_password::COMMAND,
];

pub const RESTANTE: Program = Program {
    name: "restante",
    summary: env!("CARGO_PKG_DESCRIPTION"),
    commands: COMMANDS,
};

/// A binary, and its subcommands.
pub struct Program {
    pub name: &'static str,
    pub summary: &'static str,
    pub commands: &'static [Command],
}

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
        .map_err(|cause| Failure::Usage(format!("--{name}: {cause}")))
}

/// `1 message`, `2 messages`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    let ending = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// Writes to standard output. Unlike `print!`, it does not panic when the reader has left.
pub fn print(text: impl Display) -> Result<(), Failure> {
    let mut output = std::io::stdout().lock();
    write!(output, "{text}")
        .and_then(|()| output.flush())
        .map_err(Failure::from_output)
}

impl Program {
    /// Runs the command that `arguments` name. They do not include the program's own name.
    pub fn run(&self, mut arguments: impl Iterator<Item = OsString>) -> ExitCode {
        let Some(first) = arguments.next() else {
            eprint!("{}", self.overview());
            return ExitCode::from(failure::USAGE_CODE);
        };
        let (title, outcome) = match self.find(&first) {
            Some(command) => (command.title(self), command.invoke(self, arguments)),
            None => (
                self.name.to_owned(),
                self.run_builtin(&first.to_string_lossy(), arguments.next()),
            ),
        };
        outcome.map_or_else(|failure| failure.report(&title), |()| ExitCode::SUCCESS)
    }

    fn find(&self, name: &OsString) -> Option<&'static Command> {
        self.commands.iter().find(|command| name == command.name)
    }

    fn run_builtin(&self, name: &str, operand: Option<OsString>) -> Result<(), Failure> {
        match name {
            "-V" | "--version" => print(format_args!(
                "{} {}\n",
                self.name,
                env!("CARGO_PKG_VERSION")
            )),
            "-h" | "--help" | "help" => match operand.and_then(|name| self.find(&name)) {
                Some(command) => print(command.help(self)),
                None => print(self.overview()),
            },
            _ => Err(Failure::Usage(format!("unknown command {name:?}"))),
        }
    }

    fn overview(&self) -> String {
        let Self {
            name,
            summary,
            commands,
        } = self;
        let commands: String = commands
            .iter()
            .map(|command| format!("    {:<16}{}\n", command.name, command.summary))
            .collect();
        format!(
            "{summary}.\n\n\
             Usage: {name} COMMAND [OPTIONS]\n       {name} --version\n\n\
             Commands:\n{commands}\n\
             `{name} COMMAND --help` describes a command.\n\
             Exit codes: 0 success, 1 failure, 2 a mistake on the command line.\n"
        )
    }
}

impl Command {
    fn title(&self, program: &Program) -> String {
        format!("{} {}", program.name, self.name)
    }

    fn options(&self) -> Options {
        let mut options = Options::new();
        (self.declare_options)(&mut options);
        options.optflag("h", "help", "print this help");
        options
    }

    fn help(&self, program: &Program) -> String {
        let usage = format!("Usage: {} [OPTIONS] {}", self.title(program), self.operands);
        let brief = format!("{}\n\n{}", usage.trim_end(), self.description.trim_end());
        self.options().usage(&brief)
    }

    fn invoke(
        &self,
        program: &Program,
        arguments: impl Iterator<Item = OsString>,
    ) -> Result<(), Failure> {
        let matches = self.options().parse(arguments)?;
        if matches.opt_present("help") {
            return print(self.help(program));
        }
        match matches.free.first() {
            Some(operand) if self.operands.is_empty() => {
                Err(Failure::Usage(format!("unexpected argument {operand:?}")))
            }
            _ => (self.run)(&matches),
        }
    }
}
