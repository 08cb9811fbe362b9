//! The `hsatop` program: the command line, and what joins the other crates for each command.
//! `docs/internals/architecture.md` is the map.

mod cli;
mod cluster;
mod command;
mod doctor;
mod interrupt;
mod live;
mod options;
mod runtime;

fn main() -> std::process::ExitCode {
    cli::main()
}
