//! Whether a GPU can be sampled safely, and how. Each refusal gives its cause and its cure.

use std::io;

use tracer_common::inside::{PcMethod, SamplingOptions};

use crate::ffi::rocr::SamplingOffer;

const DEFAULT_MICROSECONDS: u64 = 1000;
const DEFAULT_CYCLES: u64 = 1 << 22;

/// What the runtime and the driver say of one GPU.
pub struct Support<'a> {
    pub gfx: &'a str,
    /// Of ROCr's extensions.
    pub version: u16,
    pub offers: Vec<SamplingOffer>,
    pub revision: io::Result<[u16; 2]>,
}

impl Support<'_> {
    /// The method and the interval.
    pub fn choose(&self, options: SamplingOptions) -> Result<(PcMethod, u64), String> {
        let gfx = self.gfx;
        let methods = [PcMethod::Stochastic, PcMethod::HostTrap].into_iter();
        let wanted = methods.filter(|&it| options.method.is_none_or(|wanted| wanted == it));
        let known: Vec<_> = wanted
            .filter_map(|it| Some((it, it.least_revision(gfx)?)))
            .collect();
        let Some(&(_, [major, minor])) = known.last() else {
            return Err(match PcMethod::HostTrap.least_revision(gfx) {
                Some(_) => {
                    format!("{gfx} has no stochastic sampling; give --pc-sampling=host-trap")
                }
                None => format!("{gfx} has none; --thread-trace also gives instructions"),
            });
        };
        if self.version < if gfx.starts_with("gfx12") { 12 } else { 8 } {
            return Err(
                "this ROCr would overwrite the job's memory; run the job on ROCm 7 or later"
                    .to_owned(),
            );
        }
        if self.offers.is_empty() {
            return Err(match self.revision {
                Ok(_) => "the runtime offers none, as the GPU's firmware lacks what debuggers need; install a newer one",
                Err(_) => "the driver has none; install AMD's own, amdgpu-dkms",
            }
            .to_owned());
        }
        // A newer runtime may have a way in that has no revisions.
        let is_sound = |least| {
            self.revision
                .as_ref()
                .map_or(true, |&revision| revision >= least)
        };
        let sound = known.iter().filter(|it| is_sound(it.1));
        let mut offered =
            sound.filter_map(|it| self.offers.iter().find(|offer| offer.method == it.0));
        let offer = offered.next().ok_or_else(|| {
            format!("on {gfx} it takes revision {major}.{minor} of the driver's sampling, and an older one can hang the GPU; install a newer amdgpu-dkms")
        })?;
        let interval = options.interval.unwrap_or(match offer.method {
            PcMethod::HostTrap => DEFAULT_MICROSECONDS,
            PcMethod::Stochastic => DEFAULT_CYCLES,
        });
        if !offer.intervals.contains(&interval)
            || offer.is_power_of_two && !interval.is_power_of_two()
        {
            let (name, unit, least) = (
                offer.method.name(),
                offer.method.unit(),
                offer.intervals.start(),
            );
            let form = if offer.is_power_of_two {
                "a power of two "
            } else {
                ""
            };
            return Err(format!(
                "{name} sampling on {gfx} takes a --pc-interval that is {form}from {least} {unit}"
            ));
        }
        Ok((offer.method, interval))
    }
}

/// `interval` is as the driver left it.
pub fn driver_refusal(error: &io::Error, method: PcMethod, interval: u64) -> String {
    match error.raw_os_error() {
        Some(libc::EBUSY) => "a debugger has the process; detach that first".to_owned(),
        Some(libc::EEXIST) => format!(
            "another process samples it every {interval} {}; give --pc-interval {interval}",
            method.unit()
        ),
        code => format!("the driver refused it with error {}", code.unwrap_or(0)),
    }
}
