//! Reports the code objects that are loaded and unloaded.

use crate::process::Process;
use crate::runtime::Runtime;

pub fn list(_: &Process, _: &Runtime) {}

pub fn loaded(_: &Process, _: &Runtime, _executable: u64) {}

pub fn unloading(_: &Process, _: &Runtime, _executable: u64) {}
