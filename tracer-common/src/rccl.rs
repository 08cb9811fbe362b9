//! RCCL's own counts of the collectives that a communicator has launched.
//!
//! It keeps them from 2.26 on, in a private structure whose layout differs between builds.

/// Broadcast, reduce, all-gather, reduce-scatter and all-reduce, in that order.
pub const COUNTERS: usize = 5;

/// The first and the last word of a communicator. Both are overwritten when it is destroyed.
pub const MAGIC: u64 = 0x0280_0280_0280_0280;

pub const LARGEST_COMMUNICATOR_BYTES: u64 = 4 << 20;

/// Where a communicator has the counters. They are the one array that the library's `code`
/// increments atomically by an index: `lock incq OFFSET(%base,%index,8)`.
pub fn counters_offset(code: &[u8]) -> Option<u64> {
    let offset = |instruction: &[u8]| match *instruction {
        [0xf0, 0x48..=0x4b, 0xff, 0x84, 0xc0..=0xff, a, b, c, d] => {
            Some(u64::from(u32::from_le_bytes([a, b, c, d])))
        }
        _ => None,
    };
    let mut offsets = code.windows(9).filter_map(offset);
    let first = offsets.next()?;
    let is_possible = first.is_multiple_of(8) && (8..LARGEST_COMMUNICATOR_BYTES).contains(&first);
    (is_possible && offsets.all(|other| other == first)).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_offset_that_all_indexed_increments_share_is_believed() {
        let increment = |scale: u8, offset: u32| {
            [
                &[0x90, 0xf0, 0x48, 0xff, 0x84, scale << 6 | 8][..],
                &offset.to_le_bytes(),
            ]
            .concat()
        };
        let find = |parts: &[Vec<u8>]| counters_offset(&parts.concat());
        let usual = || increment(3, 0xd7e70);
        assert_eq!(find(&[usual(), increment(0, 64), usual()]), Some(0xd7e70));
        assert_eq!(find(&[usual(), increment(3, 64)]), None);
        assert_eq!(find(&[increment(3, u32::MAX - 7)]), None);
        assert_eq!(find(&[]), None);
    }
}
