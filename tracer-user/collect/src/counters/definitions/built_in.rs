//! The counters that hsatop knows without any of ROCm's files.

use super::{Definition, Meaning};

/// The columns of the tables below.
pub const FAMILIES: [&str; 8] = [
    "gfx9", "gfx908", "gfx90a", "gfx940", "gfx950", "gfx10", "gfx11", "gfx12",
];

/// The family has no such event.
const NO: u32 = u32::MAX;

/// Name, event in each family, unit and description. The name begins with the block's.
#[rustfmt::skip]
const COUNTERS: &[(&str, [u32; 8], &str, &str)] = &[
    ("GRBM_COUNT",               [  0,   0,   0,   0,   0,   0,   0,   0], "cycles", "Clock cycles"),
    ("GRBM_GUI_ACTIVE",          [  2,   2,   2,   2,   2,   2,   2,   2], "cycles", "Cycles in which the GPU had work"),
    ("SQ_CYCLES",                [ NO,   2,   2,   2,   2,  NO,  NO,  NO], "cycles", "Clock cycles of each shader engine"),
    ("SQ_WAVES",                 [  4,   4,   4,   4,   4,   4,   4,   4], "waves", "Waves launched"),
    ("SQ_WAVE_CYCLES",           [ NO,  47,  74,  79,  95,  26,  24,  24], "cycles", "Time that waves were resident, added up; in fours on gfx9"),
    ("SQ_INSTS_VALU",            [ 26,  26,  26,  26,  26,  64,  62,  50], "instructions", "Vector instructions issued"),
    ("SQ_INSTS_SALU",            [ 30,  31,  56,  60,  62,  60,  58,  46], "instructions", "Scalar instructions issued"),
    ("SQ_INSTS_LDS",             [ 34,  35,  60,  65,  67,  59,  57,  45], "instructions", "LDS instructions issued"),
    ("SQ_INSTS_MFMA",            [ NO,  27,  52,  56,  58,  NO,  NO,  NO], "instructions", "Matrix instructions issued"),
    ("SQ_ACTIVE_INST_VALU",      [ 71,  72,  99, 104, 120,  NO,  NO,  NO], "quad-cycles", "Time spent on vector instructions"),
    ("SQ_THREAD_CYCLES_VALU",    [ 85,  86, 113, 118, 134,  NO,  NO,  NO], "quad-cycles", "Time spent on vector instructions, times their active lanes"),
    ("SQ_INST_CYCLES_SALU",      [ 84,  85, 112, 117, 133,  NO,  NO,  NO], "quad-cycles", "Time spent on scalar instructions"),
    ("SQ_VALU_MFMA_BUSY_CYCLES", [ NO,  NO,  72,  77,  93,  NO,  NO,  NO], "cycles", "Time that the matrix units were busy"),
    ("SQ_LDS_BANK_CONFLICT",     [ 93,  94, 121, 126, 142,  NO,  NO,  NO], "cycles", "Time that LDS lost to bank conflicts"),
    ("SQ_LDS_IDX_ACTIVE",        [ NO,  99, 126, 131, 147,  NO,  NO,  NO], "cycles", "Time that LDS was in use"),
    ("SQC_LDS_BANK_CONFLICT",    [ NO,  NO,  NO,  NO,  NO, 285, 256, 288], "cycles", "Time that LDS lost to bank conflicts"),
    ("SQC_LDS_IDX_ACTIVE",       [ NO,  NO,  NO,  NO,  NO, 290, 261, 293], "cycles", "Time that LDS was in use"),
    ("TCC_HIT",                  [ 20,  17,  17,  17,  21,  NO,  NO,  NO], "requests", "L2 cache hits"),
    ("TCC_MISS",                 [ 22,  19,  19,  19,  23,  NO,  NO,  NO], "requests", "L2 cache misses"),
    ("TCC_EA_RDREQ",             [ 41,  38,  38,  NO,  NO,  NO,  NO,  NO], "requests", "Reads by L2 from memory"),
    ("TCC_EA_RDREQ_32B",         [ 42,  39,  39,  NO,  NO,  NO,  NO,  NO], "requests", "Reads of 32 bytes by L2 from memory"),
    ("TCC_EA_WRREQ",             [ 29,  26,  26,  NO,  NO,  NO,  NO,  NO], "requests", "Writes by L2 to memory"),
    ("TCC_EA_WRREQ_64B",         [ 30,  27,  27,  NO,  NO,  NO,  NO,  NO], "requests", "Writes of 64 bytes by L2 to memory"),
    ("TCC_EA0_RDREQ",            [ NO,  NO,  NO,  38,  42,  NO,  NO,  NO], "requests", "Reads by L2 from memory"),
    ("TCC_EA0_RDREQ_32B",        [ NO,  NO,  NO,  39,  43,  NO,  NO,  NO], "requests", "Reads of 32 bytes by L2 from memory"),
    ("TCC_EA0_RDREQ_64B",        [ NO,  NO,  NO,  NO,  44,  NO,  NO,  NO], "requests", "Reads of 64 bytes by L2 from memory"),
    ("TCC_EA0_RDREQ_128B",       [ NO,  NO,  NO,  NO,  45,  NO,  NO,  NO], "requests", "Reads of 128 bytes by L2 from memory"),
    ("TCC_BUBBLE",               [ NO,  56,  56,  56,  62,  NO,  NO,  NO], "requests", "On gfx94x, reads of 128 bytes by L2 from memory"),
    ("TCC_EA0_WRREQ",            [ NO,  NO,  NO,  26,  30,  NO,  NO,  NO], "requests", "Writes by L2 to memory"),
    ("TCC_EA0_WRREQ_64B",        [ NO,  NO,  NO,  27,  31,  NO,  NO,  NO], "requests", "Writes of 64 bytes by L2 to memory"),
    ("GL2C_HIT",                 [ NO,  NO,  NO,  NO,  NO,  42,  42,  41], "requests", "L2 cache hits"),
    ("GL2C_MISS",                [ NO,  NO,  NO,  NO,  NO,  43,  43,  42], "requests", "L2 cache misses"),
    ("GL2C_EA_RDREQ_32B",        [ NO,  NO,  NO,  NO,  NO,  99,  99, 146], "requests", "Reads of 32 bytes by L2 from memory"),
    ("GL2C_EA_RDREQ_64B",        [ NO,  NO,  NO,  NO,  NO, 100, 100, 147], "requests", "Reads of 64 bytes by L2 from memory"),
    ("GL2C_EA_RDREQ_96B",        [ NO,  NO,  NO,  NO,  NO, 101, 101,  NO], "requests", "Reads of 96 bytes by L2 from memory"),
    ("GL2C_EA_RDREQ_128B",       [ NO,  NO,  NO,  NO,  NO, 102, 102, 148], "requests", "Reads of 128 bytes by L2 from memory"),
    ("GL2C_EA_RDREQ_256B",       [ NO,  NO,  NO,  NO,  NO,  NO,  NO, 149], "requests", "Reads of 256 bytes by L2 from memory"),
    ("GL2C_MC_WRREQ",            [ NO,  NO,  NO,  NO,  NO,  83,  83,  NO], "requests", "Writes by L2 to memory"),
    ("GL2C_EA_WRREQ",            [ NO,  NO,  NO,  NO,  NO,  NO,  NO, 108], "requests", "Writes by L2 to memory"),
    ("GL2C_EA_WRREQ_64B",        [ NO,  NO,  NO,  NO,  NO,  85,  85, 114], "requests", "Writes of 64 bytes by L2 to memory"),
];

/// gfx906 has a second path from L2 to memory.
const GFX906_COUNTERS: [(&str, u32); 4] = [
    ("TCC_EA1_RDREQ", 267),
    ("TCC_EA1_RDREQ_32B", 268),
    ("TCC_EA1_WRREQ", 256),
    ("TCC_EA1_WRREQ_64B", 257),
];

const ALL: &str = "gfx9 gfx908 gfx90a gfx940 gfx950 gfx10 gfx11 gfx12";
const BEFORE_GFX12: &str = "gfx9 gfx908 gfx90a gfx940 gfx950 gfx10 gfx11";
const GCN: &str = "gfx9 gfx908 gfx90a gfx940 gfx950";
const RDNA: &str = "gfx10 gfx11 gfx12";

/// Models or families, and the formula for them.
type Formulas = &'static [(&'static str, &'static str)];

/// Name, unit, description and formulas.
#[rustfmt::skip]
const METRICS: &[(&str, &str, &str, Formulas)] = &[
    ("waves", "waves", "Waves launched", &[(ALL, "SQ_WAVES")]),
    ("active_cycles", "cycles", "Cycles in which the GPU had work", &[(ALL, "reduce(GRBM_GUI_ACTIVE,max)")]),
    ("gpu_busy_pct", "%", "Share of the time in which the GPU had work", &[(ALL, "100*active_cycles/reduce(GRBM_COUNT,max)")]),
    ("occupancy_pct", "%", "Share of the GPU's wave slots in use", &[
        ("gfx908", "400*SQ_WAVE_CYCLES/(active_cycles*CU_NUM*40)"),
        ("gfx90a gfx940 gfx950", "400*SQ_WAVE_CYCLES/(active_cycles*CU_NUM*32)"),
        (RDNA, "100*SQ_WAVE_CYCLES/(active_cycles*CU_NUM*32)"),
    ]),
    ("valu_busy_pct", "%", "Share of the time that the vector units were busy; on RDNA, a lower bound", &[
        (GCN, "100*SQ_ACTIVE_INST_VALU/(active_cycles*CU_NUM)"),
        (RDNA, "100*SQ_INSTS_VALU/(active_cycles*SIMD_NUM)"),
    ]),
    ("salu_busy_pct", "%", "Share of the time that the scalar units were busy", &[(GCN, "100*SQ_INST_CYCLES_SALU/(active_cycles*CU_NUM)")]),
    ("valu_lanes_pct", "%", "Share of the lanes active in vector instructions", &[(GCN, "100*SQ_THREAD_CYCLES_VALU/(SQ_ACTIVE_INST_VALU*64)")]),
    ("valu_insts_per_wave", "instructions", "Vector instructions that a wave issued", &[(ALL, "SQ_INSTS_VALU/SQ_WAVES")]),
    ("mfma_busy_pct", "%", "Share of the time that the matrix units were busy", &[
        ("gfx90a gfx940 gfx950", "100*SQ_VALU_MFMA_BUSY_CYCLES/(active_cycles*SIMD_NUM)"),
    ]),
    ("lds_conflict_pct", "%", "Share of the time lost to LDS bank conflicts; on RDNA, of the time that LDS was in use", &[
        (GCN, "100*SQ_LDS_BANK_CONFLICT/(active_cycles*CU_NUM)"),
        (RDNA, "100*SQC_LDS_BANK_CONFLICT/SQC_LDS_IDX_ACTIVE"),
    ]),
    ("l2_hit_pct", "%", "L2 cache hit rate", &[
        (GCN, "100*TCC_HIT/(TCC_HIT+TCC_MISS)"),
        (RDNA, "100*GL2C_HIT/(GL2C_HIT+GL2C_MISS)"),
    ]),
    ("fetch_bytes", "bytes", "Read by L2 from memory", &[
        ("gfx9 gfx908 gfx90a", "64*TCC_EA_RDREQ-32*TCC_EA_RDREQ_32B"),
        ("gfx906", "64*(TCC_EA_RDREQ+TCC_EA1_RDREQ)-32*(TCC_EA_RDREQ_32B+TCC_EA1_RDREQ_32B)"),
        ("gfx940", "64*(TCC_EA0_RDREQ+TCC_BUBBLE)-32*TCC_EA0_RDREQ_32B"),
        ("gfx950", "32*TCC_EA0_RDREQ_32B+64*TCC_EA0_RDREQ_64B+128*TCC_EA0_RDREQ_128B"),
        ("gfx10 gfx11", "32*GL2C_EA_RDREQ_32B+64*GL2C_EA_RDREQ_64B+96*GL2C_EA_RDREQ_96B+128*GL2C_EA_RDREQ_128B"),
        ("gfx12", "32*GL2C_EA_RDREQ_32B+64*GL2C_EA_RDREQ_64B+128*GL2C_EA_RDREQ_128B+256*GL2C_EA_RDREQ_256B"),
    ]),
    ("write_bytes", "bytes", "Written by L2 to memory", &[
        ("gfx9 gfx908 gfx90a", "32*(TCC_EA_WRREQ+TCC_EA_WRREQ_64B)"),
        ("gfx906", "32*(TCC_EA_WRREQ+TCC_EA_WRREQ_64B+TCC_EA1_WRREQ+TCC_EA1_WRREQ_64B)"),
        ("gfx940 gfx950", "32*(TCC_EA0_WRREQ+TCC_EA0_WRREQ_64B)"),
        ("gfx10 gfx11", "32*(GL2C_MC_WRREQ+GL2C_EA_WRREQ_64B)"),
    ]),
    // The last factor is the bytes a cycle that memory can give each compute unit of the
    // family's largest card: its peak bandwidth over its units and its clock.
    ("memory_busy_pct", "%", "Memory traffic as a rough share of the family's peak; on gfx12, reads only", &[
        ("gfx908", "100*(fetch_bytes+write_bytes)/(active_cycles*CU_NUM*7)"),
        ("gfx9 gfx90a gfx940", "100*(fetch_bytes+write_bytes)/(active_cycles*CU_NUM*9)"),
        ("gfx950", "100*(fetch_bytes+write_bytes)/(active_cycles*CU_NUM*14)"),
        ("gfx10", "100*(fetch_bytes+write_bytes)/(active_cycles*CU_NUM*3)"),
        ("gfx11", "100*(fetch_bytes+write_bytes)/(active_cycles*CU_NUM*4)"),
        ("gfx12", "100*fetch_bytes/(active_cycles*CU_NUM*3.5)"),
    ]),
    // rocprof's names for the same.
    ("FETCH_SIZE", "KiB", "Read by L2 from memory", &[(ALL, "fetch_bytes/1024")]),
    ("FetchSize", "KiB", "Read by L2 from memory", &[(ALL, "fetch_bytes/1024")]),
    ("WRITE_SIZE", "KiB", "Written by L2 to memory", &[(BEFORE_GFX12, "write_bytes/1024")]),
    ("WriteSize", "KiB", "Written by L2 to memory", &[(BEFORE_GFX12, "write_bytes/1024")]),
    ("Wavefronts", "waves", "Waves launched", &[(ALL, "waves")]),
    ("GPUBusy", "%", "Share of the time in which the GPU had work", &[(ALL, "gpu_busy_pct")]),
    ("GPU_UTIL", "%", "Share of the time in which the GPU had work", &[(ALL, "gpu_busy_pct")]),
    ("OccupancyPercent", "%", "Share of the GPU's wave slots in use", &[("gfx908 gfx90a gfx940 gfx950 gfx10 gfx11 gfx12", "occupancy_pct")]),
    ("L2CacheHit", "%", "L2 cache hit rate", &[(ALL, "l2_hit_pct")]),
    ("VALUInsts", "instructions", "Vector instructions that a wave issued", &[(ALL, "valu_insts_per_wave")]),
    ("SALUInsts", "instructions", "Scalar instructions that a wave issued", &[(ALL, "SQ_INSTS_SALU/SQ_WAVES")]),
    ("VALUBusy", "%", "Share of the time that the vector units were busy", &[(GCN, "valu_busy_pct")]),
    ("SALUBusy", "%", "Share of the time that the scalar units were busy", &[(GCN, "salu_busy_pct")]),
    ("VALUUtilization", "%", "Share of the lanes active in vector instructions", &[(GCN, "valu_lanes_pct")]),
    ("MfmaUtil", "%", "Share of the time that the matrix units were busy", &[("gfx90a gfx940 gfx950", "mfma_busy_pct")]),
    ("LDSBankConflict", "%", "Share of the time lost to LDS bank conflicts; on RDNA, of the time that LDS was in use", &[(ALL, "lds_conflict_pct")]),
];

pub fn definitions() -> Vec<Definition> {
    let mut all = Vec::new();
    let mut define = |name: &str, gpus: &str, meaning, unit: &str, description: &str| {
        all.push(Definition {
            name: name.to_owned(),
            gpus: gpus.split(' ').map(str::to_owned).collect(),
            meaning,
            unit: unit.to_owned(),
            description: description.to_owned(),
        });
    };
    for &(name, events, unit, description) in COUNTERS {
        for (family, event) in FAMILIES
            .into_iter()
            .zip(events)
            .filter(|&(_, event)| event != NO)
        {
            define(name, family, counter(name, event), unit, description);
        }
    }
    for (name, event) in GFX906_COUNTERS {
        let description = "As its namesake in TCC_EA, on the second path to memory";
        define(
            name,
            "gfx906",
            counter(name, event),
            "requests",
            description,
        );
    }
    for &(name, unit, description, formulas) in METRICS {
        for &(gpus, formula) in formulas {
            define(
                name,
                gpus,
                Meaning::Formula(formula.to_owned()),
                unit,
                description,
            );
        }
    }
    all
}

fn counter(name: &str, event: u32) -> Meaning {
    let block = match name.split('_').next().unwrap_or(name) {
        "SQC" => "SQ",
        block => block,
    };
    Meaning::Counter {
        block: block.to_owned(),
        event,
    }
}
