//! One GPU's memory and sensors.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::files::{self, Roots};
use super::metrics::{Metrics, Throttle};
use super::topology;
use hsatop_event::{GpuIndex, GpuInfo, GpuSample, ThrottleCause};

const PLAUSIBLE_MHZ: RangeInclusive<f64> = 0.0..=20_000.0;
/// The second GPU of an MI250 reads 0 W, as the first has the power of the whole card.
const PLAUSIBLE_WATTS: RangeInclusive<f64> = 0.001..=5_000.0;
/// A sensor that has failed reads 511 °C.
const PLAUSIBLE_CELSIUS: RangeInclusive<f64> = -60.0..=200.0;

#[derive(Default)]
pub(super) struct Device {
    index: GpuIndex,
    directory: Option<PathBuf>,
    /// The driver then has most files for the first partition alone, and they are of the whole card.
    pub(super) is_partitioned: bool,
    /// On an APU with little or no memory set aside, what the runtime calls VRAM is taken from GTT.
    pub(super) vram_is_gtt: bool,
    last_metrics: Metrics,
    last_partition_metrics: Metrics,
}

impl Device {
    pub(super) fn all(roots: &Roots, gpus: &[GpuInfo]) -> Vec<Self> {
        let mut devices: Vec<_> = gpus.iter().map(|gpu| Self::new(roots, gpu)).collect();
        // A card's partitions are in a row, and differ at most in their PCI function.
        let card = |place: usize| (gpus[place].pci_domain, gpus[place].location_id >> 3);
        for place in 1..devices.len() {
            if devices[place - 1].is_partitioned && card(place) == card(place - 1) {
                devices[place].is_partitioned = true;
                devices[place].vram_is_gtt = devices[place - 1].vram_is_gtt;
            }
        }
        devices
    }

    fn new(roots: &Roots, gpu: &GpuInfo) -> Self {
        let minor = gpu.properties.get("drm_render_minor");
        let directory = minor.map(|&minor| roots.render_device(minor));
        let text = |name| files::text(&directory.as_ref()?.join(name));
        let bytes = |name| text(name)?.parse::<u64>().ok();
        let mode = text("current_compute_partition");
        // The topology gives the size of whichever memory the driver allocates from.
        let offered = topology::memory_bytes(roots, gpu);
        let set_aside = bytes("mem_info_vram_total").unwrap_or(0);
        let is_offered = |gtt| offered > set_aside || (offered == gtt && offered != set_aside);
        Self {
            index: gpu.index,
            is_partitioned: matches!(mode.as_deref(), Some("DPX" | "TPX" | "QPX" | "CPX")),
            vram_is_gtt: bytes("mem_info_gtt_total").is_some_and(is_offered),
            directory,
            ..Self::default()
        }
    }

    /// Why some of its figures are absent, or are not what they seem.
    pub(super) fn caveats(&self) -> impl Iterator<Item = String> {
        let partitioned = match self.last_partition_metrics.busy_percent {
            Some(_) => {
                "A card is split into partitions: the memory, power and temperature of its first \
                 GPU are those of the whole card, and its other GPUs have none."
            }
            None => {
                "A card is split into partitions: the figures of its first GPU are those of the \
                 whole card, and its other GPUs have none."
            }
        };
        let unreadable = self.last_metrics.unknown_revision.map(|(format, content)| {
            format!(
                "Throttling is unknown, as the driver's gpu_metrics has revision \
                 {format}.{content}; a newer hsatop may know it."
            )
        });
        let partitioned = self.is_partitioned.then(|| partitioned.to_owned());
        partitioned.into_iter().chain(unreadable)
    }

    pub(super) fn sample(&mut self) -> GpuSample {
        let mut sample = GpuSample {
            gpu: self.index,
            ..GpuSample::default()
        };
        let Some(directory) = &self.directory else {
            return sample;
        };
        // The driver keeps these counts itself, and reads them without the GPU.
        let gtt = used_and_total(directory, "gtt");
        if self.vram_is_gtt {
            (sample.vram_used_bytes, sample.vram_total_bytes) = gtt;
        } else {
            (sample.vram_used_bytes, sample.vram_total_bytes) = used_and_total(directory, "vram");
            (sample.gtt_used_bytes, sample.gtt_total_bytes) = gtt;
        }
        let status = files::text(&directory.join("power/runtime_status"));
        sample.suspended = matches!(status.as_deref(), Some("suspended" | "suspending"));
        // Every other file would wake it.
        if !sample.suspended {
            let table = files::bytes(&directory.join("gpu_metrics"));
            let metrics = Metrics::parse(&table.unwrap_or_default());
            read_sensors(directory, &metrics, &mut sample);
            let mut throttle = metrics.throttle(&self.last_metrics);
            if self.is_partitioned {
                let table = files::bytes(&directory.join("xcp/xcp_metrics"));
                let own = Metrics::parse_partition(&table.unwrap_or_default());
                take_partitions_own(&own, &mut sample);
                throttle = own.throttle(&self.last_partition_metrics).or(throttle);
                self.last_partition_metrics = own;
            }
            sample.throttled = throttle.map(|throttle| throttle != Throttle::No);
            sample.throttle_cause = match throttle {
                Some(Throttle::Power) => Some(ThrottleCause::Power),
                Some(Throttle::Thermal) => Some(ThrottleCause::Thermal),
                _ => None,
            };
            self.last_metrics = metrics;
        }
        sample
    }
}

fn used_and_total(directory: &Path, memory: &str) -> (Option<u64>, Option<u64>) {
    let path = |figure| directory.join(format!("mem_info_{memory}_{figure}"));
    let total = files::memory(&path("total"), None).filter(|&total| total != 0);
    (files::memory(&path("used"), total), total)
}

/// The text files have one meaning on all GPUs, so the firmware's table only fills their gaps.
fn read_sensors(directory: &Path, metrics: &Metrics, sample: &mut GpuSample) {
    let hwmon = files::numbered(&directory.join("hwmon"), "hwmon").pop();
    let sensor = |names: &[&str], unit: f64, other: Option<f64>, plausible: RangeInclusive<f64>| {
        let read = |name| files::number::<i64>(&hwmon.as_ref()?.1.join(name));
        let values = names.iter().filter_map(read).map(|raw| raw as f64 / unit);
        values.chain(other).find(|value| plausible.contains(value))
    };
    let clock = |name, other: Option<u32>| {
        sensor(&[name], 1e6, other.map(f64::from), PLAUSIBLE_MHZ).map(|mhz| mhz.round() as u32)
    };
    let busy = files::number(&directory.join("gpu_busy_percent")).into_iter();
    sample.busy_percent = busy.chain(metrics.busy_percent).find(|&busy| busy <= 100);
    sample.shader_clock_mhz = clock("freq1_input", metrics.shader_clock_mhz);
    sample.memory_clock_mhz = clock("freq2_input", metrics.memory_clock_mhz);
    let power = ["power1_average", "power1_input"];
    sample.power_watts = sensor(&power, 1e6, metrics.watts, PLAUSIBLE_WATTS);
    sample.power_cap_watts = sensor(&["power1_cap"], 1e6, None, PLAUSIBLE_WATTS);
    // The junction, which is what throttles; the edge where there is none.
    let temperature = ["temp2_input", "temp1_input"];
    sample.temperature_celsius = sensor(&temperature, 1e3, metrics.celsius, PLAUSIBLE_CELSIUS);
    sample.performance_level = files::text(&directory.join("power_dpm_force_performance_level"));
}

fn take_partitions_own(own: &Metrics, sample: &mut GpuSample) {
    let clock = |mhz: Option<u32>| mhz.filter(|&mhz| PLAUSIBLE_MHZ.contains(&mhz.into()));
    let busy = own.busy_percent.filter(|&busy| busy <= 100);
    sample.busy_percent = busy.or(sample.busy_percent);
    sample.shader_clock_mhz = clock(own.shader_clock_mhz).or(sample.shader_clock_mhz);
    sample.memory_clock_mhz = clock(own.memory_clock_mhz).or(sample.memory_clock_mhz);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use test_support::seeded;

    const FILES: [&str; 8] = [
        "gpu_busy_percent",
        "mem_info_vram_used",
        "mem_info_vram_total",
        "hwmon/hwmon3/freq1_input",
        "hwmon/hwmon3/power1_input",
        "hwmon/hwmon3/temp1_input",
        "gpu_metrics",
        "power/runtime_status",
    ];

    fn sample(contents: [&str; 8]) -> GpuSample {
        let root = files::tree(&FILES.into_iter().zip(contents).collect::<Vec<_>>());
        let directory = Some(root.path().into());
        Device {
            directory,
            ..Device::default()
        }
        .sample()
    }

    #[test]
    fn figures_are_converted_from_the_drivers_units() {
        let sample = sample([
            "42\n",
            "10\n",
            "64\n",
            "1700000000",
            "305500000",
            "61000",
            "",
            "active",
        ]);
        assert_eq!(
            (sample.busy_percent, sample.vram_used_bytes),
            (Some(42), Some(10))
        );
        assert_eq!(sample.shader_clock_mhz, Some(1700));
        assert_eq!(
            (sample.power_watts, sample.temperature_celsius),
            (Some(305.5), Some(61.0))
        );
        assert_eq!((sample.throttled, sample.gtt_used_bytes), (None, None));
    }

    #[test]
    fn no_power_at_all_is_unknown() {
        let sample = sample(["100", "10", "64", "1700000000", "0", "61000", "", "active"]);
        assert_eq!((sample.busy_percent, sample.power_watts), (Some(100), None));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn whatever_the_files_hold_each_figure_is_possible_or_absent(
            contents in prop::array::uniform8("-?[0-9]{0,21}\n?|NaN|inf|.{0,8}"),
        ) {
            let sample = sample(contents.each_ref().map(String::as_str));
            prop_assert!(sample.busy_percent <= Some(100));
            prop_assert!(sample.vram_used_bytes <= sample.vram_total_bytes.or(Some(1 << 46)));
            prop_assert!(sample.power_watts.is_none_or(|watts| PLAUSIBLE_WATTS.contains(&watts)));
            prop_assert!(sample.temperature_celsius <= Some(200.0));
        }
    }
}
