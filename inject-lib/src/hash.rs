//! The hash of the tables that hooks read without a lock.

/// Spreads an address over `1 << bits` places.
#[inline]
pub fn spread(address: u64, bits: u32) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as usize
}

/// A generator's next state, and a random number.
#[inline(always)]
pub fn wyrand(state: u64) -> (u64, u64) {
    let state = state.wrapping_add(0xa076_1d64_78bd_642f);
    let product = u128::from(state) * u128::from(state ^ 0xe703_7ed1_a0b4_28db);
    (state, (product >> 64) as u64 ^ product as u64)
}
