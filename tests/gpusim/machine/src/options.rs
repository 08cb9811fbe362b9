//! How one process's GPUs behave, from `GPUSIM_OPTIONS`: `name` or `name=number`, with commas.

use std::str::FromStr;

pub const VARIABLE: &str = "GPUSIM_OPTIONS";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// `early-fetch`: take a packet as soon as its header is valid, before its doorbell.
    pub early_fetch: bool,
    /// `early-read-index`: free a slot when its packet starts, rather than when it ends.
    pub early_read_index: bool,
    /// `spin`: never sleep. It takes a core, and is for benchmarks.
    pub spin: bool,
    /// `no-log`: count packets, but keep no record of each.
    pub no_log: bool,
    /// `no-profiler-lock`: lack the ioctl for it, as Linux 6.12 does.
    pub no_profiler_lock: bool,
    /// `gated-counters`: count no kernel, as gfx11 and gfx12 may at performance level `auto`.
    pub gated_counters: bool,
    /// `slow-link`: the copy engines move 1 GB a second, as over one lane of PCIe.
    pub slow_link: bool,
    /// `upstream-driver`: lack the ioctls for PC sampling and streaming, as Linux's own driver does.
    pub upstream_driver: bool,
    /// `debugged`: a debugger has the process, so it cannot be sampled.
    pub debugged: bool,
    /// `sampling-revision=N`: the driver's revision of PC sampling, as major × 65536 + minor.
    pub sampling_revision: Option<u32>,
    /// `sampled-at=N`: another process samples the GPUs, at this interval.
    pub sampled_at: Option<u64>,
    /// `invalid-samples=N`: mark every Nth stochastic sample as invalid.
    pub invalid_sample_every: u64,
    /// `corrupt-trace`: report a memory error with each thread trace, and spoil its second half.
    pub corrupt_trace: bool,
    /// `only-gpu=N`: refuse the other GPUs' render nodes, as a container does.
    pub only_gpu: Option<usize>,
    /// `delay=NS`: start no packet sooner than this after its doorbell.
    pub delay_ns: u64,
    /// `scratch-delay=NS`: hold back by this much each kernel that needs scratch.
    pub scratch_delay_ns: u64,
    /// `kernel-time=NS`: how long a kernel takes that no argument steers.
    pub kernel_ns: Option<u64>,
    /// `skew=NS`: shift timestamps against the clock that the driver reports. May be negative.
    pub skew_ns: i64,
    /// `swap-stamps=N`: exchange the start and end stamps of the application's every Nth kernel.
    pub swap_stamps_every: u64,
    /// `zero-end=N`: write an end stamp of zero for the application's every Nth kernel.
    pub zero_end_every: u64,
}

impl FromStr for Options {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut options = Self::default();
        for option in text.split(',').filter(|option| !option.is_empty()) {
            match option.split_once('=').unwrap_or((option, "")) {
                ("early-fetch", "") => options.early_fetch = true,
                ("early-read-index", "") => options.early_read_index = true,
                ("spin", "") => options.spin = true,
                ("no-log", "") => options.no_log = true,
                ("no-profiler-lock", "") => options.no_profiler_lock = true,
                ("gated-counters", "") => options.gated_counters = true,
                ("slow-link", "") => options.slow_link = true,
                ("upstream-driver", "") => options.upstream_driver = true,
                ("debugged", "") => options.debugged = true,
                ("corrupt-trace", "") => options.corrupt_trace = true,
                ("sampling-revision", value) => {
                    options.sampling_revision = Some(number(option, value)?)
                }
                ("sampled-at", value) => options.sampled_at = Some(number(option, value)?),
                ("invalid-samples", value) => options.invalid_sample_every = number(option, value)?,
                ("only-gpu", value) => options.only_gpu = Some(number(option, value)?),
                ("delay", value) => options.delay_ns = number(option, value)?,
                ("kernel-time", value) => options.kernel_ns = Some(number(option, value)?),
                ("scratch-delay", value) => options.scratch_delay_ns = number(option, value)?,
                ("skew", value) => options.skew_ns = number(option, value)?,
                ("swap-stamps", value) => options.swap_stamps_every = number(option, value)?,
                ("zero-end", value) => options.zero_end_every = number(option, value)?,
                _ => return Err(format!("{VARIABLE} has no option `{option}`")),
            }
        }
        Ok(options)
    }
}

fn number<T: FromStr>(option: &str, value: &str) -> Result<T, String> {
    value
        .parse()
        .map_err(|_| format!("`{option}` in {VARIABLE} needs a whole number"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_flags_and_numbers() {
        let expected = Options {
            early_fetch: true,
            skew_ns: -200,
            ..Options::default()
        };
        assert_eq!("early-fetch,,skew=-200".parse(), Ok(expected));
    }

    #[test]
    fn refuses_a_misspelt_option_or_number() {
        assert!("early_fetch".parse::<Options>().is_err());
        assert!("delay=5ms".parse::<Options>().is_err());
    }
}
