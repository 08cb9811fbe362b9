//! The columns of a table of all events, named as in `dump --json`.

use crate::{GpuIndex, Pid};

macro_rules! columns {
    ($column:ident: $($variant:ident $name:literal)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum $column { $($variant),* }

        impl $column {
            /// In the order of the variants.
            pub const NAMES: &[&str] = &[$($name),*];
        }
    };
}

columns! { TextColumn:
    Type "type" Host "host" Comm "comm" Kernel "kernel" Symbol "symbol" Timing "timing"
    Function "function" Direction "direction" Details "details" UntimedReason "untimed_reason"
    SiteBasis "site_basis" RangeName "range_name" Communicator "communicator" Operation "operation"
    Datatype "datatype" Job "job"
}

columns! { NumberColumn:
    Realtime "realtime" Time "time_ns" Pid "pid" Rank "rank" Tid "tid" Gpu "gpu" Queue "queue"
    Index "index" Correlation "correlation" Submit "submit_ns" Start "start_ns" End "end_ns"
    Duration "duration_ns" GridX "grid_x" GridY "grid_y" GridZ "grid_z" WorkgroupX "workgroup_x"
    WorkgroupY "workgroup_y" WorkgroupZ "workgroup_z" Lds "lds_bytes" Scratch "scratch_bytes"
    Packets "packets" Status "status" Bytes "bytes" SourceGpu "source_gpu" DestinationGpu "destination_gpu"
    Site "site" HipCorrelation "hip_correlation" Stream "stream" Graph "graph" GraphNode "graph_node"
    Range "range" Parent "parent" Sequence "sequence" Count "count" Peer "peer" GroupSize "group_size"
    Weight "weight"
}

/// One event's row. A column that is not set is null.
pub trait EventRow {
    fn text(&mut self, column: TextColumn, text: &str);
    fn number(&mut self, column: NumberColumn, value: u64);
}

impl dyn EventRow + '_ {
    pub fn optional(&mut self, column: NumberColumn, value: Option<impl Into<u64>>) {
        if let Some(value) = value {
            self.number(column, value.into());
        }
    }

    pub fn times(
        &mut self,
        tid: Pid,
        submit_ns: Option<u64>,
        start_ns: Option<u64>,
        end_ns: Option<u64>,
    ) {
        self.number(NumberColumn::Tid, tid.into());
        self.optional(NumberColumn::Submit, submit_ns);
        self.optional(NumberColumn::Start, start_ns);
        self.optional(NumberColumn::End, end_ns);
        let span = start_ns.zip(end_ns);
        let duration_ns = span.map(|(start_ns, end_ns)| end_ns.saturating_sub(start_ns));
        self.optional(NumberColumn::Duration, duration_ns);
    }

    pub fn packet(&mut self, gpu: Option<GpuIndex>, queue: u64, index: u64) {
        self.optional(NumberColumn::Gpu, gpu);
        self.number(NumberColumn::Queue, queue);
        self.number(NumberColumn::Index, index);
    }
}
