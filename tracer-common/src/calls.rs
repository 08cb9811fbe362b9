//! Calls counted inside a target.

#[repr(C)]
pub struct Shared {}
