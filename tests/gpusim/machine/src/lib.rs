//! What the simulated driver shares with the tests: one directory for each machine.
//!
//! | Entry | Holds |
//! |---|---|
//! | `gpus` | the model of each GPU, one a line |
//! | `sys/`, `dev/` | the driver's files, as under `/sys` and `/dev` |
//! | `smi/GPU_ID` | the SMI events of one GPU so far, as the kernel prints them |
//! | `paths/SYMBOL` | the instructions that the waves of a kernel run, where a test has said |
//! | `processes/*/` | for each process that opened the driver, its status and all that its GPUs did |

pub mod counted;
pub mod gpu;
pub mod log;
pub mod options;
pub mod path;
pub mod smi;
pub mod status;
pub mod sysfs;

/// The environment variable that names the machine's directory.
pub const DIRECTORY_VARIABLE: &str = "GPUSIM_DIR";
/// For a job on several machines, this one names the directory of the first. Their collectives
/// meet in its `out`.
pub const FABRIC_VARIABLE: &str = "GPUSIM_FABRIC";

/// CLOCK_BOOTTIME, the clock of every time in a log.
#[expect(unsafe_code, reason = "std has no CLOCK_BOOTTIME")]
pub fn now_ns() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
