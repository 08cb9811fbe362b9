//! Files that come out of the binary: the injected library, man pages and completions.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use hsatop_collect::source::inject::tool_environment;

#[derive(Debug, clap::Args)]
pub struct LibraryArgs {
    /// The file to write; its name must contain "hsatop", and it must not exist
    #[arg(
        short,
        long,
        value_name = "FILE",
        default_value = "libhsatop_inject.so"
    )]
    output: PathBuf,
}

pub fn library(args: &LibraryArgs) -> Result<()> {
    let name = args.output.file_name().unwrap_or_default();
    if !name.to_string_lossy().contains("hsatop") {
        let cure = "hsatop knows its library by name: call it libhsatop_inject.so, or the like";
        return Err(super::WrongUsage(cure.to_owned()).into());
    }
    let path = std::path::absolute(&args.output)?;
    let environment = tool_environment(&quoted_for_the_runtime(&path))?;
    // Whoever could write to it could run code in the job.
    let mut options = File::options();
    (options.write(true).create_new(true).mode(0o755).open(&path))
        .and_then(|mut file| file.write_all(hsatop_collect::embedded::INJECT_LIB))
        .with_context(|| {
            format!(
                "cannot write {}: give -o a new name in a directory that you may write to",
                args.output.display()
            )
        })?;
    let mut out = io::stdout().lock();
    for (name, value) in environment {
        let value = value.to_string_lossy().replace('\'', r"'\''");
        writeln!(out, "export {}='{value}'", name.display())?;
    }
    Ok(())
}

/// The runtime splits `HSA_TOOLS_LIB` at spaces outside double quotes.
fn quoted_for_the_runtime(path: &Path) -> PathBuf {
    let text = path.to_string_lossy();
    match text.contains([' ', '"', '\\']) {
        true => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")).into(),
        false => path.to_owned(),
    }
}

#[derive(Debug, clap::Args)]
pub struct CompletionArgs {
    shell: clap_complete::Shell,
}

pub fn completions(args: &CompletionArgs, all: &clap::Command) -> Result<()> {
    // The generator would offer the hidden commands too.
    let shown = all.get_subcommands().filter(|it| !it.is_hide_set());
    let mut command = clap::Command::new("hsatop")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(shown.cloned());
    // Generating straight to stdout would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "hsatop", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

#[derive(Debug, clap::Args)]
pub struct ManArgs {
    directory: PathBuf,
}

pub fn man_pages(args: &ManArgs, command: clap::Command) -> Result<()> {
    fs::create_dir_all(&args.directory)
        .and_then(|()| clap_mangen::generate_to(command, &args.directory))
        .with_context(|| format!("cannot write to {}", args.directory.display()))
}
