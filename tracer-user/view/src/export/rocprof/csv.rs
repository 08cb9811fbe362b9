//! rocprofv3's CSV files, as `PID_NAME.csv`: text is quoted and numbers are bare.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use hsatop_system::limits::{self, Resource};

use super::{
    AgentInfo, CALL_DOMAINS, COPY_OPERATIONS, Dialect, HIP_DOMAIN, Launch, MARKER_DOMAIN, Marker,
    Transfer, cause, stream_id,
};
use crate::export::Metadata;
use crate::table::Cell;
use hsatop_event::{
    Call, CounterReading, InstructionType, Kernel, Pid, Registers, SampledWave, StallReason,
};
use hsatop_system::output::{create_directory, create_file, make_room};

/// A file's name, and its columns.
type Sheet = (&'static str, &'static str);

const KERNELS: Sheet = (
    "kernel_trace",
    "Kind Agent_Id Queue_Id Stream_Id Thread_Id Dispatch_Id Kernel_Id Kernel_Name Correlation_Id \
     Start_Timestamp End_Timestamp LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count SGPR_Count \
     Workgroup_Size_X Workgroup_Size_Y Workgroup_Size_Z Grid_Size_X Grid_Size_Y Grid_Size_Z",
);
const UNTIMED: Sheet = (
    "untimed_dispatches",
    "Agent_Id Queue_Id Thread_Id Dispatch_Id Kernel_Id Kernel_Name Submit_Timestamp Reason",
);
const CALLS: Sheet = (
    "hsa_api_trace",
    "Domain Function Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp",
);
const HIP_CALLS: Sheet = ("hip_api_trace", CALLS.1);
const MARKERS: Sheet = ("marker_api_trace", CALLS.1);
const COPIES: Sheet = (
    "memory_copy_trace",
    "Kind Direction Stream_Id Source_Agent_Id Destination_Agent_Id Correlation_Id Start_Timestamp End_Timestamp",
);
const COUNTERS: Sheet = (
    "counter_collection",
    "Correlation_Id Dispatch_Id Agent_Id Queue_Id Process_Id Thread_Id Grid_Size Kernel_Id Kernel_Name \
     Workgroup_Size LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count SGPR_Count Counter_Name \
     Counter_Value Start_Timestamp End_Timestamp",
);
const STATS: Sheet = (
    "kernel_stats",
    "Name Calls TotalDurationNs AverageNs Percentage MinNs MaxNs StdDev",
);
const AGENTS: Sheet = (
    "agent_info",
    "Node_Id Logical_Node_Id Agent_Type Name Product_Name",
);

const TRAPPED: Sheet = (
    "pc_sampling_host_trap",
    "Sample_Timestamp Exec_Mask Dispatch_Id Instruction Instruction_Comment Correlation_Id",
);
const STOCHASTIC: Sheet = (
    "pc_sampling_stochastic",
    "Sample_Timestamp Exec_Mask Dispatch_Id Instruction Instruction_Comment Correlation_Id \
     Wave_Issued_Instruction Instruction_Type Stall_Reason Wave_Count",
);

/// rocprofv3's names, in the order of the variants.
const INSTRUCTION_TYPES: [&str; InstructionType::ALL.len()] = [
    "VALU",
    "MATRIX",
    "SCALAR",
    "TEX",
    "LDS",
    "FLAT",
    "EXPORT",
    "MESSAGE",
    "BARRIER",
    "BRANCH_NOT_TAKEN",
    "BRANCH_TAKEN",
    "JUMP",
    "OTHER",
];
const STALL_REASONS: [&str; StallReason::ALL.len()] = [
    "NO_INSTRUCTION_AVAILABLE",
    "ALU_DEPENDENCY",
    "WAITCNT",
    "INTERNAL_INSTRUCTION",
    "BARRIER_WAIT",
    "ARBITER_NOT_WIN",
    "ARBITER_WIN_EX_STALL",
    "OTHER_WAIT",
];

const SHEETS: [Sheet; 11] = [
    TRAPPED, STOCHASTIC, KERNELS, UNTIMED, CALLS, HIP_CALLS, MARKERS, COPIES, COUNTERS, STATS,
    AGENTS,
];

struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // A spreadsheet would run such a cell as a formula, quoted or not.
        let guard = if self.0.starts_with(['=', '+', '-', '@', '\t', '\r']) {
            "'"
        } else {
            ""
        };
        write!(out, "\"{guard}{}\"", self.0.replace('"', "\"\""))
    }
}

struct Agent(super::Agent);

impl Display for Agent {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "\"Agent {}\"", self.0)
    }
}

/// Three cells, which are empty where the counts are not known.
struct RegisterCounts(Option<Registers>);

impl Display for RegisterCounts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Some(it) => write!(out, "{},{},{}", it.vgprs, it.accum_vgprs, it.sgprs),
            None => out.write_str(",,"),
        }
    }
}

macro_rules! row {
    ($out:expr; $first:expr $(, $cell:expr)* $(,)?) => {{
        let out = $out;
        write!(out, "{}", $first)?;
        $(write!(out, ",{}", $cell)?;)*
        out.write_all(b"\n")?;
    }};
}

struct Stats {
    kernel: Arc<Kernel>,
    calls: u64,
    total_ns: u64,
    min_ns: u64,
    max_ns: u64,
    /// Welford's running mean, and sum of squared deviations.
    mean: f64,
    squares: f64,
}

impl Stats {
    fn new(kernel: &Arc<Kernel>) -> Self {
        Self {
            kernel: kernel.clone(),
            calls: 0,
            total_ns: 0,
            min_ns: u64::MAX,
            max_ns: 0,
            mean: 0.0,
            squares: 0.0,
        }
    }

    fn add(&mut self, ns: u64) {
        self.calls += 1;
        self.total_ns = self.total_ns.saturating_add(ns);
        (self.min_ns, self.max_ns) = (self.min_ns.min(ns), self.max_ns.max(ns));
        let deviation = ns as f64 - self.mean;
        self.mean += deviation / self.calls as f64;
        self.squares += deviation * (ns as f64 - self.mean);
    }
}

pub struct Csv {
    directory: PathBuf,
    overwrite: bool,
    files: BTreeMap<(Pid, &'static str), BufWriter<File>>,
    stats: BTreeMap<Pid, BTreeMap<u64, Stats>>,
}

impl Csv {
    pub fn new(directory: &Path, overwrite: bool) -> Result<Self> {
        create_directory(directory)?;
        // Several files are open for each process, and a recording may hold hundreds of those.
        limits::raise(Resource::Nofile);
        Ok(Self {
            directory: directory.to_owned(),
            overwrite,
            files: BTreeMap::new(),
            stats: BTreeMap::new(),
        })
    }

    fn sheet(&mut self, pid: Pid, (name, columns): Sheet) -> Result<&mut BufWriter<File>> {
        Ok(match self.files.entry((pid, name)) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => {
                let path = path_of(&self.directory, pid, name);
                let out = place.insert(BufWriter::new(create_file(&path, self.overwrite)?));
                writeln!(out, "\"{}\"", columns.replace(' ', "\",\""))?;
                out
            }
        })
    }

    /// A sheet of an earlier export that this one has no rows for would pass for part of it.
    fn remove_stale_sheets(&self, pid: Pid) -> Result<()> {
        for (name, _) in SHEETS {
            if !self.files.contains_key(&(pid, name)) {
                make_room(&path_of(&self.directory, pid, name), self.overwrite)?;
            }
        }
        Ok(())
    }

    fn write_stats(&mut self, pid: Pid, mut kernels: Vec<Stats>) -> Result<()> {
        kernels.sort_by_key(|it| std::cmp::Reverse(it.total_ns));
        let all_ns = kernels
            .iter()
            .map(|it| it.total_ns as f64)
            .sum::<f64>()
            .max(1.0);
        for it in kernels {
            let deviation = (it.squares / (it.calls.max(2) - 1) as f64).sqrt();
            row!(self.sheet(pid, STATS)?;
                Quoted(&it.kernel.name), it.calls, it.total_ns, format_args!("{:.6}", it.mean),
                format_args!("{:.4}", it.total_ns as f64 * 100.0 / all_ns), it.min_ns, it.max_ns,
                format_args!("{deviation:.6}"));
        }
        Ok(())
    }
}

impl Dialect for Csv {
    const UNTIMED_PLACE: &str = "PID_untimed_dispatches.csv";
    const HAS_SAMPLES: bool = true;

    fn sample(
        &mut self,
        pid: Pid,
        wave: &SampledWave,
        id: Option<u64>,
        [text, line]: [String; 2],
    ) -> Result<()> {
        // Zero is rocprofv3's id for what is not known.
        let head = format!(
            "{},{},{},{},{},0",
            wave.at_ns,
            wave.exec_mask,
            id.unwrap_or(0),
            Quoted(&text),
            Quoted(&line)
        );
        let Some(issued) = wave.issued else {
            row!(self.sheet(pid, TRAPPED)?; head);
            return Ok(());
        };
        let kind = wave
            .instruction_type
            .map_or("NO_INST", |it| INSTRUCTION_TYPES[it as usize]);
        let reason = wave
            .stall_reason
            .map_or("NONE", |it| STALL_REASONS[it as usize]);
        row!(self.sheet(pid, STOCHASTIC)?; head, u8::from(issued),
            format_args!("\"ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_{kind}\""),
            format_args!("\"ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_{reason}\""),
            wave.waves_on_cu.unwrap_or(0));
        Ok(())
    }

    fn launch(&mut self, launch: &Launch, (start_ns, end_ns): (u64, u64)) -> Result<()> {
        let (it, registers, shape) = (
            &launch.dispatch,
            RegisterCounts(launch.dispatch.kernel.registers),
            launch.dispatch.shape,
        );
        row!(self.sheet(launch.pid, KERNELS)?;
            Quoted("KERNEL_DISPATCH"), Agent(launch.agent), it.queue, stream_id(&it.origin), it.tid, launch.id,
            launch.kernel_id, Quoted(&it.kernel.name), cause(&it.origin, it.correlation).unwrap_or(0),
            start_ns, end_ns, shape.lds_bytes, shape.scratch_bytes, registers,
            shape.workgroup[0], shape.workgroup[1], shape.workgroup[2], shape.grid[0], shape.grid[1], shape.grid[2]);
        let stats = self
            .stats
            .entry(launch.pid)
            .or_default()
            .entry(it.kernel.key());
        stats
            .or_insert_with(|| Stats::new(&it.kernel))
            .add(end_ns.saturating_sub(start_ns));
        Ok(())
    }

    fn untimed(&mut self, launch: &Launch) -> Result<()> {
        let it = &launch.dispatch;
        row!(self.sheet(launch.pid, UNTIMED)?;
            Agent(launch.agent), it.queue, it.tid, launch.id, launch.kernel_id, Quoted(&it.kernel.name),
            it.submit_ns, Quoted(&Cell::variant(it.timing).to_string()));
        Ok(())
    }

    fn counters(
        &mut self,
        launch: &Launch,
        (start_ns, end_ns): (u64, u64),
        reading: &CounterReading,
    ) -> Result<()> {
        let (it, registers, shape) = (
            &launch.dispatch,
            RegisterCounts(launch.dispatch.kernel.registers),
            launch.dispatch.shape,
        );
        let grid: u128 = shape.grid.into_iter().map(u128::from).product();
        let workgroup: u64 = shape.workgroup.into_iter().map(u64::from).product();
        for (name, value) in &reading.counters {
            row!(self.sheet(launch.pid, COUNTERS)?;
                cause(&it.origin, it.correlation).unwrap_or(0), launch.id, Agent(launch.agent), it.queue,
                launch.pid, it.tid, grid, launch.kernel_id, Quoted(&it.kernel.name), workgroup, shape.lds_bytes, shape.scratch_bytes,
                registers, Quoted(name), value, start_ns, end_ns);
        }
        Ok(())
    }

    fn copy(&mut self, it: &Transfer) -> Result<()> {
        row!(self.sheet(it.pid, COPIES)?;
            Quoted("MEMORY_COPY"), Quoted(COPY_OPERATIONS[it.operation()]), stream_id(&it.copy.origin),
            Agent(it.source), Agent(it.destination), cause(&it.copy.origin, it.copy.correlation).unwrap_or(0),
            it.span.0, it.span.1);
        Ok(())
    }

    fn call(&mut self, pid: Pid, call: &Call, domain: usize, end_ns: u64) -> Result<()> {
        row!(self.sheet(pid, if domain == HIP_DOMAIN { HIP_CALLS } else { CALLS })?;
            Quoted(CALL_DOMAINS[domain].0), Quoted(&call.function), pid, call.tid, call.correlation.unwrap_or(0),
            call.start_ns, end_ns);
        Ok(())
    }

    fn marker(&mut self, it: &Marker) -> Result<()> {
        row!(self.sheet(it.pid, MARKERS)?;
            Quoted(CALL_DOMAINS[MARKER_DOMAIN].0), Quoted(it.message), it.pid, it.tid, it.id.unwrap_or(0),
            it.span.0, it.span.1);
        Ok(())
    }

    fn finish(mut self, agents: &[AgentInfo], metadata: &Metadata) -> Result<()> {
        for (pid, kernels) in std::mem::take(&mut self.stats) {
            self.write_stats(pid, kernels.into_values().collect())?;
        }
        for &pid in metadata.processes.keys() {
            for it in agents {
                row!(self.sheet(pid, AGENTS)?; it.id, it.id, Quoted(it.kind), Quoted(it.name), Quoted(it.product));
            }
            self.remove_stale_sheets(pid)?;
        }
        self.files.values_mut().try_for_each(Write::flush)?;
        self.files.clear();
        Ok(())
    }
}

/// Half a file would pass for a whole one.
impl Drop for Csv {
    fn drop(&mut self) {
        for &(pid, name) in self.files.keys() {
            std::fs::remove_file(path_of(&self.directory, pid, name)).ok();
        }
    }
}

fn path_of(directory: &Path, pid: Pid, sheet: &str) -> PathBuf {
    directory.join(format!("{pid}_{sheet}.csv"))
}
