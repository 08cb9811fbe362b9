//! A Snapshot as one line of JSON.

use std::io::{self, Write};

use crate::snapshot::Snapshot;

pub fn write(out: &mut impl Write, snapshot: &Snapshot) -> io::Result<()> {
    // One write, so that a reader of a pipe does not wake for each field.
    let mut line = serde_json::to_vec(snapshot)?;
    line.push(b'\n');
    out.write_all(&line)?;
    out.flush()
}
