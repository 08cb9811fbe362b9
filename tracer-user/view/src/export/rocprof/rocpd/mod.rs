//! rocprofv3's SQLite database, with the tables, views and columns of its schema version 3.0.0.

mod dispatches;
mod extdata;
mod schema;

use std::cell::RefCell;
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, OpenFlags, Params, params};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::json;
use tracer_common::catalogue;

use self::dispatches::{DispatchWriter, SharedDatabase};
use self::schema::{Schema, insert_statement};
use super::{
    Agent, AgentInfo, CALL_DOMAINS, COPY_OPERATIONS, Dialect, Launch, MARKER_DOMAIN, Marker,
    Transfer, agent, cause, truncated_name,
};
use crate::export::Metadata;
use crate::table::Cell;
use hsatop_event::{
    Call, CodeObject, CounterReading, MemoryChange, MemoryOp, MemorySpace, Origin, Pid, Scratch,
};
use hsatop_system::output::create_file;

/// The event of a dispatch has the dispatch's id. All other events count from here.
const FIRST_OTHER_EVENT: i64 = 1 << 40;

const EVENT: &str = "rocpd_event (id, category_id, stack_id, correlation_id)";

pub struct Rocpd {
    database: SharedDatabase,
    schema: Schema,
    /// The text of each statement that has been used, by its table and columns.
    statements: RefCell<FxHashMap<&'static str, String>>,
    dispatches: DispatchWriter,
    other_events: i64,
    strings: FxHashMap<String, i64>,
    threads: FxHashSet<Pid>,
    queues: FxHashMap<(Pid, u64), i64>,
    streams: FxHashMap<(Pid, NonZeroU32), i64>,
    counters: FxHashMap<(Agent, String), i64>,
}

/// SQLite's integers are signed.
fn signed(value: u64) -> i64 {
    value.cast_signed()
}

/// rocpd allows no null here, and has 0 for a free. The views give that as null.
fn size(bytes: Option<u64>) -> i64 {
    bytes.map_or(0, signed)
}

impl Rocpd {
    pub fn new(path: &Path, overwrite: bool) -> Result<Self> {
        create_file(path, overwrite)?;
        // An absolute path is never taken for a URI or for `:memory:`. SQLite opens the file again,
        // and must not follow a link that has been put in its place meanwhile.
        let path = std::path::absolute(path)?;
        let directory = path.with_file_name("").canonicalize()?;
        let database = Connection::open_with_flags(
            directory.join(path.file_name().unwrap_or_default()),
            OpenFlags::SQLITE_OPEN_READ_WRITE
                | OpenFlags::SQLITE_OPEN_NOFOLLOW
                | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        // Rows refer to processes and agents that are written last.
        database.execute_batch(
            "PRAGMA page_size = 32768; PRAGMA journal_mode = OFF; \
             PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN",
        )?;
        database.set_prepared_statement_cache_capacity(32);
        let schema = Schema::create_tables(&database)?;
        let database = SharedDatabase::new(database);
        Ok(Self {
            schema,
            dispatches: DispatchWriter::start(database.clone())?,
            database,
            statements: RefCell::default(),
            other_events: 0,
            strings: FxHashMap::default(),
            threads: FxHashSet::default(),
            queues: FxHashMap::default(),
            streams: FxHashMap::default(),
            counters: FxHashMap::default(),
        })
    }

    /// `into` is a table and its columns. Returns the new row's id.
    fn insert(&self, into: &'static str, values: impl Params) -> Result<i64> {
        let mut statements = self.statements.borrow_mut();
        let statement = statements
            .entry(into)
            .or_insert_with(|| insert_statement(into, 1));
        let database = self.database.lock();
        Ok(database.prepare_cached(statement)?.insert(values)?)
    }

    fn string(&mut self, text: &str) -> Result<i64> {
        // Most kernels are in no range, and comparing empty texts is slow on some processors.
        if text.is_empty() {
            return Ok(0);
        }
        if let Some(&id) = self.strings.get(text) {
            return Ok(id);
        }
        let id = self.insert("rocpd_string (string)", [text])?;
        self.strings.insert(text.to_owned(), id);
        Ok(id)
    }

    fn thread(&mut self, pid: Pid, tid: Pid) -> Result<Pid> {
        if self.threads.insert(tid) {
            self.insert("rocpd_info_thread (id, pid, tid)", [tid, pid, tid])?;
        }
        Ok(tid)
    }

    fn queue(&mut self, pid: Pid, queue: u64) -> Result<i64> {
        if let Some(&id) = self.queues.get(&(pid, queue)) {
            return Ok(id);
        }
        let id = self.insert(
            "rocpd_info_queue (pid, name)",
            params![pid, format!("Queue {queue}")],
        )?;
        self.queues.insert((pid, queue), id);
        Ok(id)
    }

    /// Its stream and the name of its range. What is not known has the blank row 0.
    fn stream_and_region(&mut self, pid: Pid, origin: &Origin) -> Result<[i64; 2]> {
        let region = self.string(origin.range_name.as_deref().unwrap_or_default())?;
        let Some(stream) = origin.stream else {
            return Ok([0, region]);
        };
        if let Some(&id) = self.streams.get(&(pid, stream)) {
            return Ok([id, region]);
        }
        let id = self.insert(
            "rocpd_info_stream (pid, name)",
            params![pid, format!("Stream {stream}")],
        )?;
        self.streams.insert((pid, stream), id);
        Ok([id, region])
    }

    /// rocpd joins a call to the work that it caused by `stack_id`.
    fn event_row(&mut self, id: i64, category: &str, correlation: Option<u64>) -> Result<[i64; 4]> {
        let (category, correlation) = (self.string(category)?, signed(correlation.unwrap_or(0)));
        Ok([id, category, correlation, correlation])
    }

    /// Of anything but a dispatch.
    fn event(&mut self, category: &str, correlation: Option<u64>) -> Result<i64> {
        self.other_events += 1;
        let row = self.event_row(FIRST_OTHER_EVENT + self.other_events, category, correlation)?;
        self.insert(EVENT, row)
    }

    fn insert_memory(
        &mut self,
        pid: Pid,
        time_ns: u64,
        it: &MemoryChange,
        metadata: &Metadata,
    ) -> Result<i64> {
        let (tid, event) = (
            self.thread(pid, it.tid)?,
            self.event("MEMORY_ALLOCATION", None)?,
        );
        let operation = if it.op == MemoryOp::Acquire {
            "ALLOC"
        } else {
            "FREE"
        };
        let level = if it.space == MemorySpace::Allocated {
            "REAL"
        } else {
            "VIRTUAL"
        };
        let (agent, time_ns) = (it.gpu.map(|_| agent(it.gpu, metadata)), signed(time_ns));
        self.insert(
            "rocpd_memory_allocate (pid, tid, agent_id, type, level, start, end, address, size, event_id)",
            params![pid, tid, agent, operation, level, time_ns, time_ns, signed(it.address), size(it.bytes), event],
        )
    }

    fn insert_scratch(&mut self, pid: Pid, it: &Scratch) -> Result<i64> {
        let (queue, event) = (
            self.queue(pid, it.queue)?,
            self.event("SCRATCH_MEMORY", None)?,
        );
        let operation = match it.operation.as_str() {
            "allocate" => "ALLOC",
            "free" => "FREE",
            _ => "RECLAIM",
        };
        self.insert(
            "rocpd_memory_allocate (pid, type, level, start, end, size, queue_id, event_id)",
            params![
                pid,
                operation,
                "SCRATCH",
                signed(it.start_ns),
                signed(it.end_ns),
                size(it.bytes),
                queue,
                event
            ],
        )
    }

    fn insert_code_object(
        &mut self,
        pid: Pid,
        it: &CodeObject,
        metadata: &Metadata,
    ) -> Result<i64> {
        let storage = if it.uri.starts_with("file:") {
            "FILE"
        } else {
            "MEMORY"
        };
        self.insert(
            "rocpd_info_code_object (pid, agent_id, uri, load_base, load_size, storage_type)",
            params![
                pid,
                it.gpu.map(|_| agent(it.gpu, metadata)),
                it.uri,
                signed(it.load_base),
                signed(it.load_bytes),
                storage
            ],
        )
    }

    fn counter(&mut self, launch: &Launch, name: &str, reading: &CounterReading) -> Result<i64> {
        let key = (launch.agent, name.to_owned());
        if let Some(&id) = self.counters.get(&key) {
            return Ok(id);
        }
        let metric = reading.metrics.iter().find(|metric| &*metric.name == name);
        let (formula, unit) = metric.map(|metric| (&metric.formula, &metric.unit)).unzip();
        let id = self.insert(
            "rocpd_info_pmc (pid, agent_id, name, symbol, units, expression, is_derived)",
            params![
                launch.pid,
                launch.agent,
                name,
                name,
                unit,
                formula,
                metric.is_some()
            ],
        )?;
        self.counters.insert(key, id);
        Ok(id)
    }
}

impl Dialect for Rocpd {
    const UNTIMED_PLACE: &str = "the table hsatop_untimed_dispatch";

    fn kernel(&mut self, first: &Launch) -> Result<()> {
        let (kernel, shape) = (&first.dispatch.kernel, first.dispatch.shape);
        let more = json!({"truncated_kernel_name": truncated_name(&kernel.name)}).to_string();
        self.insert(
            "rocpd_info_kernel_symbol (id, pid, kernel_name, display_name, group_segment_size, \
             private_segment_size, sgpr_count, arch_vgpr_count, accum_vgpr_count, extdata)",
            params![
                signed(first.kernel_id),
                first.pid,
                format!("{}.kd", kernel.symbol),
                kernel.name,
                shape.lds_bytes,
                shape.scratch_bytes,
                kernel.registers.map(|it| it.sgprs),
                kernel.registers.map(|it| it.vgprs),
                kernel.registers.map(|it| it.accum_vgprs),
                more,
            ],
        )?;
        Ok(())
    }

    fn launch(&mut self, launch: &Launch, (start_ns, end_ns): (u64, u64)) -> Result<()> {
        let (it, shape) = (&launch.dispatch, launch.dispatch.shape);
        let (tid, queue) = (
            self.thread(launch.pid, it.tid)?,
            self.queue(launch.pid, it.queue)?,
        );
        let id = signed(launch.id);
        let event = self.event_row(id, "KERNEL_DISPATCH", cause(&it.origin, it.correlation))?;
        let [stream, region] = self.stream_and_region(launch.pid, &it.origin)?;
        let ([x, y, z], [grid_x, grid_y, grid_z]) =
            (shape.workgroup.map(i64::from), shape.grid.map(i64::from));
        let [pid, tid, scratch, lds] =
            [launch.pid, tid, shape.scratch_bytes, shape.lds_bytes].map(i64::from);
        let [kernel, start, end] = [launch.kernel_id, start_ns, end_ns].map(signed);
        let row = [
            id,
            id,
            id,
            pid,
            tid,
            launch.agent,
            kernel,
            queue,
            start,
            end,
            scratch,
            lds,
            x,
            y,
            z,
            grid_x,
            grid_y,
            grid_z,
            stream,
            region,
        ];
        self.dispatches.push(row, event)
    }

    fn untimed(&mut self, launch: &Launch) -> Result<()> {
        let it = &launch.dispatch;
        let (tid, queue) = (
            self.thread(launch.pid, it.tid)?,
            self.queue(launch.pid, it.queue)?,
        );
        let reason = Cell::variant(it.timing).to_string();
        self.insert(
            "hsatop_untimed_dispatch (dispatch_id, pid, tid, agent_id, kernel_id, queue_id, submitted, reason)",
            params![signed(launch.id), launch.pid, tid, launch.agent, signed(launch.kernel_id), queue, signed(it.submit_ns), reason],
        )?;
        Ok(())
    }

    fn counters(&mut self, launch: &Launch, _: (u64, u64), reading: &CounterReading) -> Result<()> {
        for (name, value) in &reading.counters {
            let counter = self.counter(launch, name, reading)?;
            self.insert(
                "rocpd_pmc_event (event_id, pmc_id, value)",
                params![signed(launch.id), counter, value],
            )?;
        }
        Ok(())
    }

    fn copy(&mut self, it: &Transfer) -> Result<()> {
        let (tid, name) = (
            self.thread(it.pid, it.copy.tid)?,
            self.string(COPY_OPERATIONS[it.operation()])?,
        );
        let event = self.event("MEMORY_COPY", cause(&it.copy.origin, it.copy.correlation))?;
        let [stream, region] = self.stream_and_region(it.pid, &it.copy.origin)?;
        self.insert(
            "rocpd_memory_copy (pid, tid, start, end, name_id, dst_agent_id, src_agent_id, size, event_id, \
             stream_id, region_name_id)",
            params![it.pid, tid, signed(it.span.0), signed(it.span.1), name, it.destination, it.source, signed(it.copy.bytes), event, stream, region],
        )?;
        Ok(())
    }

    fn call(&mut self, pid: Pid, call: &Call, domain: usize, end_ns: u64) -> Result<()> {
        let (tid, name) = (self.thread(pid, call.tid)?, self.string(&call.function)?);
        let event = self.event(CALL_DOMAINS[domain].0, call.correlation)?;
        self.insert(
            "rocpd_region (pid, tid, start, end, name_id, event_id)",
            params![pid, tid, signed(call.start_ns), signed(end_ns), name, event],
        )?;
        let declared =
            catalogue::find(&call.function).map_or(&[][..], |function| function.arguments);
        for (position, (argument, &raw)) in (0..).zip(declared.iter().zip(&call.arguments)) {
            let (kind, value) = (
                format!("{:?}", argument.kind),
                format!("{:#x}", argument.kind.value(raw)),
            );
            self.insert(
                "rocpd_arg (event_id, position, type, name, value)",
                params![event, position, kind, argument.name, value],
            )?;
        }
        Ok(())
    }

    fn marker(&mut self, it: &Marker) -> Result<()> {
        let (tid, name) = (self.thread(it.pid, it.tid)?, self.string(it.message)?);
        let event = self.event(CALL_DOMAINS[MARKER_DOMAIN].0, it.id)?;
        let (start_ns, end_ns) = (signed(it.span.0), signed(it.span.1));
        self.insert(
            "rocpd_region (pid, tid, start, end, name_id, event_id)",
            params![it.pid, tid, start_ns, end_ns, name, event],
        )?;
        // AMD's converters take a marker's name from here.
        let message = json!({"message": it.message}).to_string();
        let database = self.database.lock();
        let mut update =
            database.prepare_cached("UPDATE rocpd_event SET extdata = ? WHERE id = ?")?;
        Ok(update.execute(params![message, event]).map(drop)?)
    }

    fn memory(
        &mut self,
        pid: Pid,
        time_ns: u64,
        change: &MemoryChange,
        metadata: &Metadata,
    ) -> Result<()> {
        self.insert_memory(pid, time_ns, change, metadata).map(drop)
    }

    fn scratch(&mut self, pid: Pid, scratch: &Scratch) -> Result<()> {
        self.insert_scratch(pid, scratch).map(drop)
    }

    fn code_object(&mut self, pid: Pid, object: &CodeObject, metadata: &Metadata) -> Result<()> {
        self.insert_code_object(pid, object, metadata).map(drop)
    }

    fn finish(self, agents: &[AgentInfo], metadata: &Metadata) -> Result<()> {
        let host = &metadata.host;
        self.insert(
            "rocpd_info_node (id, hash, machine_id, system_name, hostname, release)",
            params![
                1,
                crc32fast::hash(host.hostname.as_bytes()),
                host.hostname,
                "Linux",
                host.hostname,
                host.kernel_release
            ],
        )?;
        for (pid, identity) in &metadata.processes {
            let [start_ns, end_ns] = metadata.span_of(*pid).map(signed);
            let parent = identity.ancestors.first().map(|parent| parent.pid);
            self.insert(
                "rocpd_info_process (id, pid, ppid, init, fini, start, end, command)",
                params![
                    pid,
                    pid,
                    parent,
                    start_ns,
                    end_ns,
                    start_ns,
                    end_ns,
                    identity.command.join(" ")
                ],
            )?;
        }
        // What is the machine's must name a process.
        let pid = metadata.processes.keys().next().copied().unwrap_or(0);
        for it in agents {
            self.insert(
                "rocpd_info_agent (id, pid, type, absolute_index, logical_index, type_index, name, product_name, extdata)",
                params![it.id, pid, it.kind, it.id, it.id, it.index, it.name, it.product, extdata::of_agent(it).to_string()],
            )?;
        }
        self.insert("rocpd_string (id, string)", params![0, ""])?;
        self.insert(
            "rocpd_info_stream (id, pid, name)",
            params![0, pid, "Default Stream"],
        )?;
        self.insert("rocpd_info_code_object (id, pid)", [0, pid])?;
        self.dispatches.finish()?;
        let database = self.database.lock();
        self.schema.create_views(&database)?;
        Ok(database.execute_batch("COMMIT")?)
    }
}
