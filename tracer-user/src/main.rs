//! The `hsatop` program.

fn main() -> std::process::ExitCode {
    hsatop::main()
}
