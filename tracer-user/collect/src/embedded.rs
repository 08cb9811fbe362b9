//! What the build script compiled for Linux and for targets.

pub static EBPF: &[u8] = aya::include_bytes_aligned!(env!("HSATOP_EBPF"));
pub static INJECT_LIB: &[u8] = include_bytes!(env!("HSATOP_INJECT_LIB"));
