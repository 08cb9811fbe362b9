//! The `hsatop` program.

fn main() -> std::process::ExitCode {
    hsatop::cli::main()
}
