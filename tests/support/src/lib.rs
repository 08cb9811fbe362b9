//! What the unit tests of several crates share, and the benchmark of recordings.

pub mod synthetic;

/// For property tests: quick, and the same on each run.
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
