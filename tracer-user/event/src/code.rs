//! Code objects.

use serde::{Deserialize, Serialize};

use super::GpuIndex;
use crate::description::{
    Bulk, BulkKind, Described, Description, LastingState, Lasts, Shown, StateRole,
};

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

impl Described for CodeObject {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|it| {
            let id = [it.gpu.map_or(0, |gpu| u64::from(gpu) + 1), it.load_base];
            Some(LastingState::keyed(StateRole::Live, id).holding(!it.unloaded))
        }),
        Shown::Nowhere,
    );
}

/// The binary behind a [`CodeObject`]'s hash, sent once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CodeObjectBinary {
    pub hash: String,
    /// A recording keeps these beside the event; `dump` leaves them out.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl CodeObjectBinary {
    pub const BULK: BulkKind = BulkKind {
        content: 3,
        loss: "code_object_binaries",
    };
}

impl Described for CodeObjectBinary {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(Lasts::No, Shown::Nowhere)
        .bulk(|it| Bulk {
            kind: Self::BULK,
            name: &it.hash,
            bytes: &it.bytes,
        });
}
