//! rocprofv3's JSON. Its readers look at one tool record only, so all processes share one, and
//! each of its entries has a `pid` besides.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    AgentInfo, CALL_DOMAINS, COPY_OPERATIONS, Dialect, HIP_DOMAIN, Launch, MARKER_DOMAIN, Marker,
    Transfer, cause, stream_id, truncated_name,
};
use crate::export::{Metadata, Output};
use hsatop_event::{Call, CounterReading, Origin, Pid};

/// A record's `kind` indexes `strings.buffer_records`, and its `operation` that entry's list.
/// These are the numbers of `rocprofiler_buffer_tracing_kind_t`.
const COPY_KIND: usize = 10;
const DISPATCH_KIND: usize = 11;
const DISPATCH_COMPLETE: usize = 2;

/// Above the correlation id of any call, and exact as a float.
const FIRST_MARKER_ID: u64 = 1 << 52;

/// The elements of a JSON array.
struct List<W> {
    out: W,
    separator: &'static str,
}

impl<W: Write> List<W> {
    fn push(&mut self, element: &Value) -> Result<()> {
        let separator = std::mem::replace(&mut self.separator, ",\n");
        self.out.write_all(separator.as_bytes())?;
        Ok(serde_json::to_writer(&mut self.out, element).map_err(io::Error::from)?)
    }
}

/// A list that waits in a temporary file while the dispatches are written.
type Spool = List<BufWriter<File>>;

impl Spool {
    fn new() -> Result<Self> {
        let file = tempfile::tempfile().context("cannot make a temporary file: set TMPDIR")?;
        Ok(Self {
            out: BufWriter::new(file),
            separator: "\n",
        })
    }

    fn pour(self, out: &mut impl Write, before: &str) -> Result<()> {
        let mut file = self.out.into_inner()?;
        file.rewind()?;
        write!(out, "{before}[")?;
        io::copy(&mut file, out)?;
        Ok(out.write_all(b"]")?)
    }
}

pub struct Json {
    dispatches: List<Output>,
    untimed: Spool,
    copies: Spool,
    calls: Spool,
    hip_calls: Spool,
    markers: Spool,
    /// The markers' messages, by their correlation ids.
    messages: Spool,
    marker_count: u64,
    counters: Spool,
    symbols: Spool,
    functions: [Vec<String>; CALL_DOMAINS.len()],
    counter_names: Vec<String>,
}

impl Json {
    pub fn new(mut out: Output) -> Result<Self> {
        out.write_all(br#"{"rocprofiler-sdk-tool":[{"buffer_records":{"kernel_dispatch":["#)?;
        Ok(Self {
            dispatches: List {
                out,
                separator: "\n",
            },
            untimed: Spool::new()?,
            copies: Spool::new()?,
            calls: Spool::new()?,
            hip_calls: Spool::new()?,
            markers: Spool::new()?,
            messages: Spool::new()?,
            marker_count: 0,
            counters: Spool::new()?,
            symbols: Spool::new()?,
            functions: Default::default(),
            counter_names: Vec::new(),
        })
    }

    fn kinds(&self) -> Vec<Value> {
        let kind = |name: &str, operations: Value| json!({"kind": name, "operations": operations});
        let mut kinds = vec![kind("NONE", json!([])); DISPATCH_KIND + 1];
        for ((name, number), functions) in CALL_DOMAINS.into_iter().zip(&self.functions) {
            kinds[number] = kind(name, json!(functions));
        }
        kinds[COPY_KIND] = kind("MEMORY_COPY", json!(COPY_OPERATIONS));
        let operations = [
            "KERNEL_DISPATCH_NONE",
            "KERNEL_DISPATCH_ENQUEUE",
            "KERNEL_DISPATCH_COMPLETE",
        ];
        kinds[DISPATCH_KIND] = kind("KERNEL_DISPATCH", json!(operations));
        kinds
    }
}

fn place_in(names: &mut Vec<String>, name: &str) -> usize {
    names
        .iter()
        .position(|known| known == name)
        .unwrap_or_else(|| {
            names.push(name.to_owned());
            names.len() - 1
        })
}

fn record(
    kind: usize,
    operation: usize,
    pid: Pid,
    tid: Pid,
    (origin, correlation): (&Origin, Option<u64>),
    span: Option<(u64, u64)>,
) -> Value {
    json!({
        "kind": kind,
        "operation": operation,
        "pid": pid,
        "thread_id": tid,
        "correlation_id": {"internal": cause(origin, correlation).unwrap_or(0), "external": 0},
        "stream_id": {"handle": stream_id(origin)},
        "start_timestamp": span.map(|span| span.0),
        "end_timestamp": span.map(|span| span.1),
    })
}

fn dispatch_record(launch: &Launch) -> Value {
    let it = &launch.dispatch;
    let sizes = |[x, y, z]: [u32; 3]| json!({"x": x, "y": y, "z": z});
    let mut record = record(
        DISPATCH_KIND,
        DISPATCH_COMPLETE,
        launch.pid,
        it.tid,
        (&it.origin, it.correlation),
        it.span(),
    );
    record["dispatch_info"] = json!({
        "agent_id": {"handle": launch.agent},
        "queue_id": {"handle": it.queue},
        "kernel_id": launch.kernel_id,
        "dispatch_id": launch.id,
        "private_segment_size": it.shape.scratch_bytes,
        "group_segment_size": it.shape.lds_bytes,
        "workgroup_size": sizes(it.shape.workgroup.map(u32::from)),
        "grid_size": sizes(it.shape.grid),
    });
    record
}

impl Dialect for Json {
    const UNTIMED_PLACE: &str = "buffer_records.untimed_kernel_dispatch";

    fn kernel(&mut self, first: &Launch) -> Result<()> {
        // Some readers take the id for a position in this list, whose first entry is then empty.
        if first.kernel_id == 1 {
            let names = [
                "kernel_name",
                "formatted_kernel_name",
                "demangled_kernel_name",
                "truncated_kernel_name",
            ];
            let mut empty = Value::from_iter(names.map(|name| (name, "")));
            empty["kernel_id"] = 0.into();
            self.symbols.push(&empty)?;
        }
        let (kernel, shape) = (&first.dispatch.kernel, first.dispatch.shape);
        self.symbols.push(&json!({
            "kernel_id": first.kernel_id,
            "pid": first.pid,
            "kernel_name": format!("{}.kd", kernel.symbol),
            "formatted_kernel_name": kernel.name,
            "demangled_kernel_name": kernel.name,
            "truncated_kernel_name": truncated_name(&kernel.name),
            "group_segment_size": shape.lds_bytes,
            "private_segment_size": shape.scratch_bytes,
            "sgpr_count": kernel.registers.map(|it| it.sgprs),
            "arch_vgpr_count": kernel.registers.map(|it| it.vgprs),
            "accum_vgpr_count": kernel.registers.map(|it| it.accum_vgprs),
        }))
    }

    fn launch(&mut self, launch: &Launch, _: (u64, u64)) -> Result<()> {
        self.dispatches.push(&dispatch_record(launch))
    }

    fn untimed(&mut self, launch: &Launch) -> Result<()> {
        self.untimed.push(&dispatch_record(launch))
    }

    fn counters(&mut self, launch: &Launch, _: (u64, u64), reading: &CounterReading) -> Result<()> {
        let records: Vec<_> = (reading.counters.iter())
            .map(|(name, value)| json!({"counter_id": {"handle": place_in(&mut self.counter_names, name)}, "value": value}))
            .collect();
        self.counters.push(&json!({
            "dispatch_data": dispatch_record(launch),
            "records": records,
            "thread_id": launch.dispatch.tid,
        }))
    }

    fn copy(&mut self, it: &Transfer) -> Result<()> {
        let mut record = record(
            COPY_KIND,
            it.operation(),
            it.pid,
            it.copy.tid,
            (&it.copy.origin, it.copy.correlation),
            Some(it.span),
        );
        record["src_agent_id"] = json!({"handle": it.source});
        record["dst_agent_id"] = json!({"handle": it.destination});
        record["bytes"] = it.copy.bytes.into();
        self.copies.push(&record)
    }

    fn call(&mut self, pid: Pid, call: &Call, domain: usize, end_ns: u64) -> Result<()> {
        let operation = place_in(&mut self.functions[domain], &call.function);
        let span = Some((call.start_ns, end_ns));
        let (kind, cause) = (CALL_DOMAINS[domain].1, (&call.origin, call.correlation));
        let record = record(kind, operation, pid, call.tid, cause, span);
        match domain {
            HIP_DOMAIN => self.hip_calls.push(&record),
            _ => self.calls.push(&record),
        }
    }

    fn marker(&mut self, it: &Marker) -> Result<()> {
        // Readers look its message up by this id, which has to differ between processes too.
        self.marker_count += 1;
        let id = FIRST_MARKER_ID + self.marker_count;
        let operation = place_in(&mut self.functions[MARKER_DOMAIN], it.function);
        let (kind, cause) = (
            CALL_DOMAINS[MARKER_DOMAIN].1,
            (&Origin::default(), Some(id)),
        );
        (self.markers).push(&record(
            kind,
            operation,
            it.pid,
            it.tid,
            cause,
            Some(it.span),
        ))?;
        self.messages.push(&json!({"key": id, "value": it.message}))
    }

    fn finish(self, agents: &[AgentInfo], metadata: &Metadata) -> Result<()> {
        let agent = |it: &AgentInfo| {
            json!({
                "id": {"handle": it.id},
                "type": if it.kind == "CPU" { 1 } else { 2 },
                "node_id": it.id,
                "logical_node_id": it.id,
                "logical_node_type_id": it.index,
                "name": it.name,
                "product_name": it.product,
            })
        };
        let counter = |(id, name)| json!({"id": {"handle": id}, "name": name});
        let first = metadata.processes.first_key_value();
        let rest = [
            (
                "metadata",
                json!({
                    "pid": first.map(|(pid, _)| pid),
                    "pids": Vec::from_iter(metadata.processes.keys()),
                    "command": first.map(|(_, identity)| &identity.command),
                    "init_time": metadata.start_ns,
                    "fini_time": metadata.end_ns,
                    "node": {"hostname": metadata.host.hostname, "system_name": "Linux", "release": metadata.host.kernel_release},
                }),
            ),
            ("agents", agents.iter().map(agent).collect()),
            (
                "counters",
                self.counter_names.iter().enumerate().map(counter).collect(),
            ),
            ("code_objects", json!([])),
        ];

        let kinds = Value::from(self.kinds());
        let mut out = self.dispatches.out;
        self.untimed
            .pour(&mut out, r#"],"untimed_kernel_dispatch":"#)?;
        self.copies.pour(&mut out, r#","memory_copy":"#)?;
        self.hip_calls.pour(&mut out, r#","hip_api":"#)?;
        self.markers.pour(&mut out, r#","marker_api":"#)?;
        self.calls.pour(&mut out, r#","hsa_api":"#)?;
        self.counters
            .pour(&mut out, r#"},"callback_records":{"counter_collection":"#)?;
        self.symbols.pour(&mut out, r#"},"kernel_symbols":"#)?;
        self.messages
            .pour(&mut out, r#","strings":{"marker_api":"#)?;
        write!(out, r#","buffer_records":{kinds}}}"#)?;
        for (name, value) in rest {
            write!(out, ",\n\"{name}\":{value}")?;
        }
        out.write_all(b"}]}\n")?;
        Ok(out.flush()?)
    }
}
