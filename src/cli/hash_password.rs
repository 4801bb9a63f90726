//! `restante hash-password`.

use std::io::{IsTerminal, stdin};

use getopts::Matches;

use super::{Command, Explain, Failure, print};
use crate::auth::{MAX_PASSWORD_BYTES, hash_password};

pub const COMMAND: Command = Command {
    name: "hash-password",
    summary: "make a password hash for the config file",
    operands: "",
    description: "\
Prints a salted hash for the password_hash key of a [[user]]. On a terminal it
asks for the password twice, without showing it. Otherwise the password is the
first line of standard input.",
    declare_options: |_| {},
    run,
};

fn run(_: &Matches) -> Result<(), Failure> {
    let password = if stdin().is_terminal() {
        ask_twice()?
    } else {
        let line = stdin().lines().next().transpose();
        let line = line
            .explain("cannot read the password")?
            .unwrap_or_default();
        line.trim_start_matches('\u{feff}').to_owned()
    };
    if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
        let cause = format!("a password has 1 to {MAX_PASSWORD_BYTES} bytes");
        return Err(Failure::Failed(cause));
    }
    print(format_args!("{}\n", hash_password(&password)))
}

fn ask_twice() -> Result<String, Failure> {
    let ask = |prompt| rpassword::prompt_password(prompt).explain("cannot read the password");
    let password = ask("Password: ")?;
    if password != ask("Once more: ")? {
        return Err(Failure::Failed("the two passwords differ".to_owned()));
    }
    Ok(password)
}
