//! `hsatop extract`: the code objects that a recording holds, as files for a disassembler.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use hsatop_event::text::printable;
use hsatop_event::{CodeObjectBinary, Event, Kind};
use hsatop_store::{Recording, Window};
use hsatop_system::output::{create_directory, create_file};

#[derive(Debug, clap::Args)]
pub struct ExtractArgs {
    /// A recording made with --attach --code-objects
    file: PathBuf,
    /// The directory in which to write HASH.hsaco for each code object
    #[arg(short, long, value_name = "DIRECTORY", default_value = ".")]
    output: PathBuf,
    /// Replace existing files
    #[arg(long)]
    force: bool,
}

pub fn run(args: ExtractArgs) -> Result<()> {
    let recording = Recording::open(&args.file)?;
    let uris = uris_by_hash(&recording);
    let mut written = BTreeSet::new();
    recording.bulk(CodeObjectBinary::BULK, |hash, bytes| {
        // The hash becomes a file name, and a recording may come from anywhere.
        let is_hash =
            (1..=128).contains(&hash.len()) && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_hash || !written.insert(hash.to_owned()) {
            return Ok(());
        }
        create_directory(&args.output)?;
        let path = args.output.join(format!("{hash}.hsaco"));
        let outcome = create_file(&path, args.force)?.write_all(bytes);
        outcome.with_context(|| format!("cannot write {}", path.display()))?;
        let uri = uris.get(hash).map_or("", String::as_str);
        Ok(writeln!(
            io::stdout(),
            "{}\t{}",
            path.display(),
            printable(uri)
        )?)
    })?;
    ensure!(
        !written.is_empty(),
        "{} holds no code object: record with --attach --code-objects, and without a --max-size that trims them",
        args.file.display()
    );
    for (_, uri) in uris.iter().filter(|(hash, _)| !written.contains(*hash)) {
        hsatop_system::warn!("the binary of {} is not in the recording", printable(uri));
    }
    Ok(())
}

fn uris_by_hash(recording: &Recording) -> BTreeMap<String, String> {
    let (mut reader, mut uris) = (recording.read(Window::ALL), BTreeMap::new());
    let mut note = |event: Event| {
        if let Kind::CodeObject(object) = event.kind
            && let Some(hash) = object.hash
        {
            uris.entry(hash).or_insert(object.uri);
        }
    };
    while reader.next_chunk(&mut note) {}
    reader.warn();
    uris
}
