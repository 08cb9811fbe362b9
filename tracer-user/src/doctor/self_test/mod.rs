//! Watches and attaches to small workloads of our own, and holds the results against what the
//! runtime and HIP say.

mod child;
mod code_object;
mod hip;
mod hsa;
mod inside;
mod trial;
pub mod workload;

pub use self::inside::InsideWay;
use self::trial::Trial;
use self::workload::Workload;
use super::Check;
use hsatop_collect::source::driver::Roots;

pub fn checks(roots: &Roots, ways: &[InsideWay]) -> Vec<Check> {
    let mut trial = match Trial::start(roots, &Workload::Hsa) {
        Ok(trial) => trial,
        Err(error) => return vec![Check::required("test workload", Err(error))],
    };
    let mut checks = hsa::checks(&mut trial);
    checks.extend(ways.iter().map(|way| way.check(&mut trial)));
    checks.extend(hip::checks(roots, trial.greeting(), &trial.runtimes));
    checks
}
