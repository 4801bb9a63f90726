//! The `restante` command.

fn main() -> std::process::ExitCode {
    restante::cli::RESTANTE.run(std::env::args_os().skip(1))
}
