//! Files in which the simulator notes what it gave out, for tests to hold hsatop's account against.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use crate::driver::fail;

pub fn append(process: &Path, name: &str, bytes: &[u8]) {
    let file = File::options()
        .create(true)
        .append(true)
        .open(process.join(name));
    (file.and_then(|mut file| file.write_all(bytes))).unwrap_or_else(|error| fail(&error));
}
