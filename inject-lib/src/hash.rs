//! The hash of the tables that hooks read without a lock.

/// Spreads an address over `1 << bits` places.
#[inline]
pub fn spread(address: u64, bits: u32) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as usize
}
