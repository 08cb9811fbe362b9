//! Revision 1.9 of `gpu_metrics` and 1.1 of `xcp_metrics`, which have no fixed layout.
//!
//! A u32 count follows the header. Each attribute is then a u64 that gives its id, its type and
//! its number of values, and those values, with no padding.

use std::slice::Chunks;

/// Values of Linux's `enum amdgpu_metrics_attr_id`.
pub(super) const HOTSPOT_CELSIUS: u64 = 0;
pub(super) const SOCKET_WATTS: u64 = 3;
pub(super) const BUSY_PERCENT: u64 = 4;
pub(super) const POWER_RESIDENCY: u64 = 11;
pub(super) const THERMAL_RESIDENCY: [u64; 4] = [10, 12, 13, 14];
pub(super) const SHADER_MHZ: u64 = 33;
pub(super) const MEMORY_MHZ: u64 = 37;
/// These have a value for each XCC.
pub(super) const XCC_BUSY_PERCENT: u64 = 40;
pub(super) const XCC_POWER_RESIDENCY: u64 = 44;
pub(super) const XCC_THERMAL_RESIDENCY: u64 = 45;

/// The bytes of each value of an attribute.
pub(super) fn values(table: &[u8], wanted: u64) -> Option<Chunks<'_, u8>> {
    let (count, mut rest) = table.get(4..)?.split_first_chunk()?;
    for _ in 0..u32::from_le_bytes(*count) {
        let (encoding, after) = rest.split_first_chunk()?;
        let encoding = u64::from_le_bytes(*encoding);
        let (instances, id, kind) = (
            encoding & 0x3ff,
            encoding >> 10 & 0x3ff,
            encoding >> 20 & 0xf,
        );
        // The types are unsigned and signed in turn, from 8 bits to 64.
        let width = *[1, 2, 4, 8].get(kind as usize / 2)?;
        let values;
        (values, rest) = after.split_at_checked(width * instances as usize)?;
        if id == wanted {
            return Some(values.chunks(width));
        }
    }
    None
}
