//! `gpu_metrics`: a binary table from the GPU's firmware.
//!
//! It starts with a u16 size, a format and a content revision. The layouts are those of
//! Linux's `kgd_pp_interface.h`, and a field of all ones is one that the GPU does not have.

use super::attributes;

/// Of the throttle status that is the same on all GPUs: power and current, then temperature.
const POWER_BITS: u64 = 0xffff_ffff;
const THERMAL_BITS: u64 = 0xffff << 32;
const HOTSPOT_BIT: u64 = 1 << 36;

/// RDNA 3 and 4 set the hotspot bit even when idle, so it counts only from this temperature.
const HOT_CELSIUS: f64 = 90.0;

/// Byte offsets.
#[derive(Clone, Copy, Default)]
struct Layout {
    busy: Option<usize>,
    /// With the number of its units in a degree.
    temperature: Option<(usize, f64)>,
    watts: Option<usize>,
    shader_clock: Option<usize>,
    memory_clock: Option<usize>,
    /// A u32 whose bits differ from chip to chip.
    chip_status: Option<usize>,
    /// A u64 whose bits do not.
    common_status: Option<usize>,
    /// Counters of the time spent at a power limit, and at a thermal one.
    power_residency: &'static [usize],
    thermal_residency: &'static [usize],
}

fn layout(format: u8, content: u8) -> Option<Layout> {
    let discrete = |busy, temperature, watts, shader_clock, memory_clock| Layout {
        busy: Some(busy),
        temperature: Some((temperature, 1.0)),
        watts: Some(watts),
        shader_clock: Some(shader_clock),
        memory_clock: Some(memory_clock),
        ..Layout::default()
    };
    // The units of an APU's activity and power vary from chip to chip: hwmon has both.
    let integrated = |temperature, shader_clock, memory_clock| Layout {
        temperature: Some((temperature, 100.0)),
        shader_clock: Some(shader_clock),
        memory_clock: Some(memory_clock),
        ..Layout::default()
    };
    Some(match (format, content) {
        (1, 0) => Layout {
            chip_status: Some(68),
            ..discrete(28, 18, 34, 54, 58)
        },
        // An MI300 leaves its status at 0 up to revision 1.5. Other GPUs of 1.3 have the common one.
        (1, 1..=3) => Layout {
            chip_status: (content < 3).then_some(68),
            common_status: (content == 3).then_some(112),
            ..discrete(16, 6, 22, 54, 58)
        },
        (1, 4) => discrete(12, 4, 10, 240, 280),
        (1, 5) => discrete(12, 4, 10, 312, 352),
        (1, 6) => Layout {
            power_residency: &[40],
            thermal_residency: &[36, 44, 48, 52],
            ..discrete(12, 4, 10, 264, 304)
        },
        (1, 7..=8) => Layout {
            power_residency: &[48],
            thermal_residency: &[44, 52, 56, 60],
            ..discrete(12, 4, 10, 296, 336)
        },
        (2, 0) => Layout {
            chip_status: Some(112),
            ..integrated(16, 80, 84)
        },
        (2, 1..=4) => Layout {
            chip_status: Some(108),
            common_status: (content >= 2).then_some(120),
            ..integrated(4, 76, 80)
        },
        (3, 0) => Layout {
            power_residency: &[232, 236, 240],
            thermal_residency: &[228, 248, 252],
            ..integrated(4, 174, 186)
        },
        _ => return None,
    })
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Metrics {
    pub(super) busy_percent: Option<u32>,
    pub(super) celsius: Option<f64>,
    pub(super) watts: Option<f64>,
    pub(super) shader_clock_mhz: Option<u32>,
    pub(super) memory_clock_mhz: Option<u32>,
    chip_status: Option<u64>,
    common_status: Option<u64>,
    /// At a power limit, and at a thermal one.
    residency: Option<(u64, u64)>,
    /// The format and content of a table that cannot be read.
    pub(super) unknown_revision: Option<(u8, u8)>,
}

/// What holds a GPU's clocks down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Throttle {
    No,
    Power,
    Thermal,
    Unexplained,
}

impl Metrics {
    pub(super) fn parse(table: &[u8]) -> Self {
        let Some((format, content, table)) = revision_and_contents(table) else {
            return Self::default();
        };
        match layout(format, content) {
            Some(layout) => Self::of_layout(table, layout),
            None if (format, content) == (1, 9) => Self::of_attributes(table),
            None => Self {
                unknown_revision: Some((format, content)),
                ..Self::default()
            },
        }
    }

    /// `xcp_metrics`, which is of one partition, and has a value for each of its XCCs.
    pub(super) fn parse_partition(table: &[u8]) -> Self {
        // In revision 1.0 each is an array, with an offset, a width and a length.
        let values = |id, (offset, width, count): (usize, usize, usize)| -> Vec<u64> {
            let values = match revision_and_contents(table) {
                Some((1, 0, table)) => {
                    (table.get(offset..offset + width * count)).map(|bytes| bytes.chunks(width))
                }
                Some((1, 1, table)) => attributes::values(table, id),
                _ => None,
            };
            values.into_iter().flatten().filter_map(value).collect()
        };
        let sum = |values: &[u64]| values.iter().copied().reduce(u64::wrapping_add);
        let mean = |values: Vec<u64>| (sum(&values)? / values.len() as u64).try_into().ok();
        let power = values(attributes::XCC_POWER_RESIDENCY, (232, 8, 8));
        let thermal = values(attributes::XCC_THERMAL_RESIDENCY, (296, 8, 8));
        Self {
            busy_percent: mean(values(attributes::XCC_BUSY_PERCENT, (48, 4, 8))),
            shader_clock_mhz: mean(values(attributes::SHADER_MHZ, (4, 2, 8))),
            memory_clock_mhz: mean(values(attributes::MEMORY_MHZ, (44, 2, 1))),
            residency: sum(&power).zip(sum(&thermal)),
            ..Self::default()
        }
    }

    fn of_attributes(table: &[u8]) -> Self {
        let field = |id| value(attributes::values(table, id)?.next()?);
        let short = |id| field(id)?.try_into().ok();
        let thermal = attributes::THERMAL_RESIDENCY.into_iter().filter_map(field);
        Self {
            busy_percent: short(attributes::BUSY_PERCENT),
            celsius: short(attributes::HOTSPOT_CELSIUS).map(f64::from),
            watts: short(attributes::SOCKET_WATTS).map(f64::from),
            shader_clock_mhz: short(attributes::SHADER_MHZ),
            memory_clock_mhz: short(attributes::MEMORY_MHZ),
            residency: field(attributes::POWER_RESIDENCY).zip(thermal.reduce(u64::wrapping_add)),
            ..Self::default()
        }
    }

    fn of_layout(table: &[u8], layout: Layout) -> Self {
        let field = |offset: usize, width: usize| value(table.get(offset..offset + width)?);
        let short = |offset: Option<usize>| Some(field(offset?, 2)? as u32);
        let sum = |offsets: &[usize]| {
            offsets
                .iter()
                .filter_map(|&at| field(at, 4))
                .reduce(|a, b| a + b)
        };
        Self {
            busy_percent: short(layout.busy),
            celsius: layout
                .temperature
                .and_then(|(at, units)| Some(field(at, 2)? as f64 / units)),
            watts: short(layout.watts).map(f64::from),
            shader_clock_mhz: short(layout.shader_clock),
            memory_clock_mhz: short(layout.memory_clock),
            chip_status: layout.chip_status.and_then(|at| field(at, 4)),
            common_status: layout.common_status.and_then(|at| field(at, 8)),
            residency: sum(layout.power_residency).zip(sum(layout.thermal_residency)),
            unknown_revision: None,
        }
    }

    /// `earlier` is the reading before this one.
    pub(super) fn throttle(&self, earlier: &Self) -> Option<Throttle> {
        let by_cause = |power, thermal, other| match (power, thermal, other) {
            (_, true, _) => Throttle::Thermal,
            (true, ..) => Throttle::Power,
            (.., true) => Throttle::Unexplained,
            _ => Throttle::No,
        };
        if let Some((power, thermal)) = self.residency {
            let (earlier_power, earlier_thermal) = earlier.residency?;
            return Some(by_cause(
                power > earlier_power,
                thermal > earlier_thermal,
                false,
            ));
        }
        let Some(mut status) = self.common_status else {
            return Some(by_cause(false, false, self.chip_status? != 0));
        };
        if self.celsius.is_some_and(|celsius| celsius < HOT_CELSIUS) {
            status &= !HOTSPOT_BIT;
        }
        Some(by_cause(
            status & POWER_BITS != 0,
            status & THERMAL_BITS != 0,
            status != 0,
        ))
    }
}

/// The format, the content revision, and the table up to its stated size.
fn revision_and_contents(table: &[u8]) -> Option<(u8, u8, &[u8])> {
    let &[low, high, format, content] = table.first_chunk()?;
    let size = table.len().min(u16::from_le_bytes([low, high]).into());
    Some((format, content, &table[..size]))
}

/// Little-endian, unless all ones.
fn value(bytes: &[u8]) -> Option<u64> {
    let value = (bytes.iter()).rfold(0, |value, &byte| value << 8 | u64::from(byte));
    bytes.iter().any(|&byte| byte != 0xff).then_some(value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use test_support::seeded;

    fn table(size: u16, revision: [u8; 2], fields: &[(usize, &[u8])]) -> Metrics {
        let mut table = vec![0xff; size.into()];
        table[..2].copy_from_slice(&size.to_le_bytes());
        table[2..4].copy_from_slice(&revision);
        for (offset, bytes) in fields {
            table[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
        Metrics::parse(&table)
    }

    #[test]
    fn a_field_of_all_ones_is_absent() {
        let metrics = table(
            360,
            [1, 5],
            &[(12, &[97, 0]), (312, &2100_u16.to_le_bytes())],
        );
        assert_eq!(metrics.busy_percent, Some(97));
        assert_eq!(metrics.shader_clock_mhz, Some(2100));
        assert_eq!((metrics.watts, metrics.throttle(&metrics)), (None, None));
    }

    #[test]
    fn the_status_of_revision_1_5_says_nothing() {
        let metrics = table(
            360,
            [1, 5],
            &[(24, &[7; 64]), (104, &[0; 4]), (352, &[0x14, 0x05])],
        );
        assert_eq!(metrics.throttle(&metrics), None);
        assert_eq!(metrics.memory_clock_mhz, Some(1300));
    }

    #[test]
    fn the_hotspot_bit_of_a_cool_gpu_is_no_throttling() {
        let at = |celsius| {
            let metrics = table(
                120,
                [1, 3],
                &[(6, &[celsius, 0]), (112, &HOTSPOT_BIT.to_le_bytes())],
            );
            metrics.throttle(&metrics)
        };
        assert_eq!(at(41), Some(Throttle::No));
        assert_eq!(at(104), Some(Throttle::Thermal));
    }

    #[test]
    fn residency_counts_only_while_it_grows() {
        let at = |power| {
            table(
                2208,
                [1, 7],
                &[(44, &[9, 0, 0, 0]), (48, &[power, 0, 0, 0])],
            )
        };
        assert_eq!(at(5).throttle(&Metrics::default()), None);
        assert_eq!(at(5).throttle(&at(5)), Some(Throttle::No));
        assert_eq!(at(6).throttle(&at(5)), Some(Throttle::Power));
    }

    #[test]
    fn revision_2_0_has_its_timestamp_first() {
        let fields: [(usize, &[u8]); 3] = [(16, &[0x88, 0x13]), (80, &[144, 1]), (112, &[0; 4])];
        let metrics = table(120, [2, 0], &fields);
        assert_eq!(metrics.celsius, Some(50.0));
        assert_eq!(metrics.shader_clock_mhz, Some(400));
        assert_eq!(metrics.throttle(&metrics), Some(Throttle::No));
    }

    #[test]
    fn revision_1_9_is_read_by_id_whatever_the_widths_and_order() {
        let at = |hbm_residency: u64| {
            // The id, the type and the values of each.
            let attributes: [(u64, u64, &[u8]); 6] = [
                (33, 2, &[0x34, 0x08, 0, 0]),
                (900, 0, &[1, 2, 3]),
                (0, 2, &[71, 0]),
                (3, 2, &[0xff, 0xff]),
                (11, 4, &[5, 0, 0, 0]),
                (14, 6, &hbm_residency.to_le_bytes()),
            ];
            let mut body = (attributes.len() as u32).to_le_bytes().to_vec();
            for (id, kind, values) in attributes {
                let instances = values.len() as u64 >> (kind / 2);
                body.extend((2 << 24 | kind << 20 | id << 10 | instances).to_le_bytes());
                body.extend(values);
            }
            table(4 + body.len() as u16, [1, 9], &[(4, &body)])
        };
        let metrics = at(1 << 40);
        assert_eq!(metrics.shader_clock_mhz, Some(2100));
        assert_eq!((metrics.celsius, metrics.watts), (Some(71.0), None));
        assert_eq!(metrics.throttle(&metrics), Some(Throttle::No));
        assert_eq!(at(2 << 40).throttle(&metrics), Some(Throttle::Thermal));
    }

    #[test]
    fn a_partitions_figures_are_the_means_of_the_xccs_that_it_has() {
        let encoding: u64 = 4 << 20 | attributes::XCC_BUSY_PERCENT << 10 | 3;
        let busy = [20, 60, u32::MAX].map(u32::to_le_bytes).concat();
        let table = [
            &[28, 0, 1, 1, 1, 0, 0, 0],
            &encoding.to_le_bytes(),
            &busy[..],
        ]
        .concat();
        let metrics = Metrics::parse_partition(&table);
        assert_eq!(metrics.busy_percent, Some(40));
        assert_eq!(metrics.shader_clock_mhz, None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn nothing_is_read_past_the_size_that_a_table_states(
            revision in (0..5_u8, 0..11_u8),
            size in 0..400_u16,
            body in prop::collection::vec(any::<u8>(), 0..400),
        ) {
            let whole = [&size.to_le_bytes()[..], &[revision.0, revision.1], &body].concat();
            let stated = &whole[..whole.len().min(size.max(4).into())];
            prop_assert_eq!(Metrics::parse(&whole), Metrics::parse(stated));
            prop_assert_eq!(Metrics::parse_partition(&whole), Metrics::parse_partition(stated));
        }
    }
}
