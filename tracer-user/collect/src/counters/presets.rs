//! Sets of metrics that answer one question each.

#[derive(serde::Serialize)]
pub struct Preset {
    pub name: &'static str,
    pub question: &'static str,
    /// Those that a GPU lacks are left out.
    pub members: &'static [&'static str],
}

pub const PRESETS: [Preset; 5] = [
    Preset {
        name: "limiter",
        question: "Is it limited by memory, by arithmetic or by too few waves?",
        members: &[
            "valu_busy_pct",
            "mfma_busy_pct",
            "memory_busy_pct",
            "occupancy_pct",
            "lds_conflict_pct",
            "l2_hit_pct",
            "waves",
        ],
    },
    Preset {
        name: "occupancy",
        question: "Does it fill the GPU?",
        members: &["occupancy_pct", "gpu_busy_pct", "waves"],
    },
    Preset {
        name: "memory",
        question: "How much does it move to and from memory?",
        members: &["memory_busy_pct", "fetch_bytes", "write_bytes"],
    },
    Preset {
        name: "cache",
        question: "Does its data stay in the L2 cache?",
        members: &["l2_hit_pct"],
    },
    Preset {
        name: "compute",
        question: "How busy are the arithmetic units?",
        members: &[
            "valu_busy_pct",
            "mfma_busy_pct",
            "salu_busy_pct",
            "valu_lanes_pct",
            "valu_insts_per_wave",
            "lds_conflict_pct",
        ],
    },
];

pub fn find(name: &str) -> Option<&'static Preset> {
    PRESETS
        .iter()
        .find(|preset| preset.name.eq_ignore_ascii_case(name))
}
