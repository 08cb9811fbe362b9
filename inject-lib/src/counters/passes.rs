//! Divides counters among passes, as each block can count only a few events at a time.

use std::collections::BTreeSet;

/// What one counter needs of its block.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub block: u32,
    pub registers: u32,
    /// How many the block has; at least `registers`.
    pub limit: u32,
}

/// The counters of each pass. Blocks are independent, so one whose counters all fit is in every
/// pass, and its values stay exact. A group stays together wherever it fits.
pub fn plan(demands: &[Demand], groups: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let blocks: BTreeSet<_> = demands.iter().map(|demand| demand.block).collect();
    let shifts: Vec<_> = blocks
        .into_iter()
        .map(|block| shifts_of(block, demands, groups))
        .collect();
    let passes = shifts.iter().map(Vec::len).max().unwrap_or(0);
    let counters = |pass| {
        shifts
            .iter()
            .flat_map(|shifts| &shifts[pass % shifts.len()])
            .copied()
            .collect()
    };
    (0..passes).map(counters).collect()
}

/// The sets of counters that take turns in one block.
fn shifts_of(block: u32, demands: &[Demand], groups: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let in_block = |&place: &usize| demands[place].block == block;
    let fits = |places: &[usize]| {
        let registers: u32 = places.iter().map(|&place| demands[place].registers).sum();
        places
            .iter()
            .all(|&place| registers <= demands[place].limit)
    };
    let mut groups: Vec<BTreeSet<_>> = groups
        .iter()
        .map(|group| group.iter().copied().filter(in_block).collect())
        .collect();
    groups.sort_by_key(|group| usize::MAX - group.len());
    let singles = (0..demands.len())
        .filter(in_block)
        .map(|place| BTreeSet::from([place]));
    let mut shifts = Vec::<Vec<usize>>::new();
    for group in groups.into_iter().chain(singles) {
        let unplaced: Vec<_> = group
            .into_iter()
            .filter(|place| !shifts.iter().any(|shift| shift.contains(place)))
            .collect();
        match shifts
            .iter_mut()
            .find(|shift| fits(&[&shift[..], &unplaced].concat()))
        {
            Some(shift) => shift.extend(unplaced),
            None if !unplaced.is_empty() && fits(&unplaced) => shifts.push(unplaced),
            None => {}
        }
    }
    shifts
}

/// Takes the passes in rounds. Each round starts at random, as a pass is chosen before its kernel
/// is known: in a fixed order, a loop of kernels could give each always the same pass.
pub struct Rotation {
    passes: usize,
    taken: usize,
    random: u64,
}

impl Rotation {
    pub fn new(passes: usize) -> Self {
        Self {
            passes,
            taken: 0,
            random: 0,
        }
    }

    pub fn pass(&self) -> usize {
        (self.taken + (self.random >> 33) as usize) % self.passes
    }

    pub fn advance(&mut self) {
        self.taken = (self.taken + 1) % self.passes;
        if self.taken == 0 {
            // Knuth's 64-bit linear congruential generator.
            self.random = self
                .random
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_block_that_fits_is_in_every_pass_and_groups_stay_together() {
        let demand = |block| Demand {
            block,
            registers: 1,
            limit: 4,
        };
        let demands = [6, 12, 12, 12, 12, 12, 12, 12].map(demand);
        let groups = [vec![1, 2], vec![0, 3, 4, 5], vec![6, 7]];
        assert_eq!(
            plan(&demands, &groups),
            [vec![0, 3, 4, 5], vec![0, 1, 2, 6, 7]]
        );
    }

    #[test]
    fn each_kernel_of_a_loop_meets_every_pass() {
        for (kernels, passes) in [(1, 3), (2, 2), (3, 3), (4, 2)] {
            let mut rotation = Rotation::new(passes);
            let mut met = BTreeSet::new();
            for launch in 0..12 * kernels {
                met.insert((launch % kernels, rotation.pass()));
                rotation.advance();
            }
            assert_eq!(met.len(), kernels * passes);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_counter_is_read_and_no_block_is_overfull(
            counters in prop::collection::vec((1..4_u32, 1..3_u32), 1..24),
            groups in prop::collection::vec(prop::collection::vec(any::<prop::sample::Index>(), 0..7), 0..6),
        ) {
            let demands: Vec<_> = counters.iter().map(|&(block, registers)| Demand { block, registers, limit: 2 * block }).collect();
            let groups: Vec<Vec<_>> = groups.iter().map(|group| group.iter().map(|each| each.index(demands.len())).collect()).collect();
            let passes = plan(&demands, &groups);
            prop_assert_eq!(passes.iter().flatten().collect::<BTreeSet<_>>().len(), demands.len());
            for pass in passes {
                prop_assert_eq!(pass.iter().collect::<BTreeSet<_>>().len(), pass.len());
                for block in 1..4 {
                    let used = pass.iter().map(|&place| demands[place]).filter(|each| each.block == block);
                    prop_assert!(used.map(|each| each.registers).sum::<u32>() <= 2 * block);
                }
            }
        }
    }
}
