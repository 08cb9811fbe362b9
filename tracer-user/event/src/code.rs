//! Code objects.

use serde::{Deserialize, Serialize};

use super::GpuIndex;

/// A code object was loaded or unloaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CodeObject {
    pub unloaded: bool,
    pub uri: String,
    /// Of the binary, in hex; `None` when it could not be read.
    pub hash: Option<String>,
    pub gpu: Option<GpuIndex>,
    pub load_base: u64,
    pub load_bytes: u64,
}

/// The binary behind a [`CodeObject`]'s hash, sent once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CodeObjectBinary {
    pub hash: String,
    /// A recording keeps these beside the event; `dump` leaves them out.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}
