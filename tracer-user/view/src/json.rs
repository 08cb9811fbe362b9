//! A value as one line of JSON.

use std::io::{self, Write};

use serde::Serialize;

pub fn write(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}
