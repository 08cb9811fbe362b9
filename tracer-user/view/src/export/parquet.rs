//! One Parquet table of all events. The frequent kinds have columns, named as in `dump --json`;
//! the others keep their JSON in `details`.

use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Exporter, Output, Scene};
use hsatop_event::{Event, Kind};

const ROWS_PER_GROUP: usize = 1 << 17;
const TEXT_BYTES_PER_GROUP: usize = 32 << 20;

macro_rules! columns {
    ($kind:ident, $names:ident: $($variant:ident $name:literal)*) => {
        #[derive(Clone, Copy)]
        enum $kind { $($variant),* }
        const $names: &[&str] = &[$($name),*];
    };
}

columns! { Text, TEXTS:
    Type "type" Host "host" Comm "comm" Kernel "kernel" Symbol "symbol" Timing "timing"
    Function "function" Direction "direction" Details "details" UntimedReason "untimed_reason"
}

columns! { Number, NUMBERS:
    Realtime "realtime" Time "time_ns" Pid "pid" Rank "rank" Tid "tid" Gpu "gpu" Queue "queue"
    Index "index" Correlation "correlation" Submit "submit_ns" Start "start_ns" End "end_ns"
    Duration "duration_ns" GridX "grid_x" GridY "grid_y" GridZ "grid_z" WorkgroupX "workgroup_x"
    WorkgroupY "workgroup_y" WorkgroupZ "workgroup_z" Lds "lds_bytes" Scratch "scratch_bytes"
    Packets "packets" Status "status" Bytes "bytes" SourceGpu "source_gpu" DestinationGpu "destination_gpu"
}

/// The values that are present, and for each row whether it has one.
#[derive(Clone, Default)]
struct Column<T> {
    values: Vec<T>,
    present: Vec<i16>,
}

impl<T> Column<T> {
    fn set(&mut self, row: usize, value: T) {
        self.present.resize(row, 0);
        self.present.push(1);
        self.values.push(value);
    }

    fn take(&mut self, rows: usize) -> (Vec<T>, Vec<i16>) {
        self.present.resize(rows, 0);
        (
            std::mem::take(&mut self.values),
            std::mem::take(&mut self.present),
        )
    }
}

pub struct Parquet {
    writer: SerializedFileWriter<Output>,
    rows: usize,
    texts: Vec<Column<ByteArray>>,
    numbers: Vec<Column<i64>>,
    /// So that a long name is held once, however many rows have it.
    shared: FxHashMap<String, ByteArray>,
    shared_bytes: usize,
}

impl Parquet {
    pub fn new(out: Output) -> Result<Self> {
        let texts = TEXTS
            .iter()
            .map(|name| format!("optional binary {name} (STRING);"));
        let numbers = NUMBERS.iter().map(|&name| match name {
            "realtime" => format!("optional int64 {name} (TIMESTAMP(NANOS,true));"),
            _ => format!("optional int64 {name};"),
        });
        let schema = parse_message_type(&format!(
            "message events {{ {} }}",
            texts.chain(numbers).collect::<String>()
        ))?;
        let properties =
            WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
        Ok(Self {
            writer: SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build()))?,
            rows: 0,
            texts: vec![Column::default(); TEXTS.len()],
            numbers: vec![Column::default(); NUMBERS.len()],
            shared: FxHashMap::default(),
            shared_bytes: 0,
        })
    }

    fn text(&mut self, column: Text, text: &str) {
        let value = self.shared.get(text).cloned().unwrap_or_else(|| {
            self.shared_bytes += text.len();
            self.shared
                .entry(text.to_owned())
                .or_insert(text.into())
                .clone()
        });
        self.texts[column as usize].set(self.rows, value);
    }

    fn variant(&mut self, column: Text, variant: impl Serialize) -> Result<()> {
        self.text(
            column,
            serde_json::to_value(variant)?.as_str().unwrap_or_default(),
        );
        Ok(())
    }

    fn number(&mut self, column: Number, value: Option<impl Into<u64>>) {
        if let Some(value) = value {
            self.numbers[column as usize].set(self.rows, value.into() as i64);
        }
    }

    fn times(
        &mut self,
        tid: u32,
        submit_ns: Option<u64>,
        start_ns: Option<u64>,
        end_ns: Option<u64>,
    ) {
        self.number(Number::Tid, Some(tid));
        self.number(Number::Submit, submit_ns);
        self.number(Number::Start, start_ns);
        self.number(Number::End, end_ns);
        self.number(
            Number::Duration,
            start_ns
                .zip(end_ns)
                .map(|(start, end)| end.saturating_sub(start)),
        );
    }

    fn packet(&mut self, gpu: Option<u32>, queue: u64, index: u64) {
        self.number(Number::Gpu, gpu);
        self.number(Number::Queue, Some(queue));
        self.number(Number::Index, Some(index));
    }

    fn kind(&mut self, kind: &Kind) -> Result<()> {
        use Number::*;
        match kind {
            Kind::Dispatch(it) => {
                self.text(Text::Type, "dispatch");
                self.text(Text::Kernel, &it.kernel.name);
                self.text(Text::Symbol, &it.kernel.symbol);
                self.variant(Text::Timing, it.timing)?;
                if let Some(reason) = it.untimed_reason {
                    self.variant(Text::UntimedReason, reason)?;
                }
                self.packet(it.gpu, it.queue, it.index);
                self.times(it.tid, Some(it.submit_ns), it.start_ns, it.end_ns);
                self.number(Correlation, it.correlation);
                let shape = it.shape;
                let sizes = [shape.grid, shape.workgroup.map(u32::from)]
                    .into_iter()
                    .flatten();
                let columns = [
                    GridX, GridY, GridZ, WorkgroupX, WorkgroupY, WorkgroupZ, Lds, Scratch,
                ];
                for (column, size) in columns
                    .into_iter()
                    .zip(sizes.chain([shape.lds_bytes, shape.scratch_bytes]))
                {
                    self.number(column, Some(size));
                }
            }
            Kind::Submit(it) => {
                self.text(Text::Type, "submit");
                self.packet(it.gpu, it.queue, it.first_index);
                self.times(it.tid, Some(it.submit_ns), it.start_ns, it.end_ns);
                self.number(Packets, Some(it.packets));
            }
            Kind::Copy(it) => {
                self.text(Text::Type, "copy");
                self.variant(Text::Direction, it.direction)?;
                self.times(it.tid, Some(it.submit_ns), it.start_ns, it.end_ns);
                self.number(Correlation, it.correlation);
                self.number(Bytes, Some(it.bytes));
                self.number(SourceGpu, it.source_gpu);
                self.number(DestinationGpu, it.destination_gpu);
            }
            Kind::Call(it) => {
                self.text(Text::Type, "call");
                self.text(Text::Function, &it.function);
                self.times(it.tid, None, Some(it.start_ns), it.end_ns);
                self.number(Correlation, it.correlation);
                self.number(Status, it.status);
            }
            _ => {
                let details = serde_json::to_value(kind)?;
                self.text(Text::Type, details["type"].as_str().unwrap_or_default());
                self.text(Text::Details, &details.to_string());
                for (column, name) in [(Gpu, "gpu"), (Queue, "queue"), (Index, "index")] {
                    self.number(column, details[name].as_u64());
                }
            }
        }
        Ok(())
    }

    fn write_group(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        let mut group = self.writer.next_row_group()?;
        for position in 0..TEXTS.len() + NUMBERS.len() {
            let mut writer = group.next_column()?.context("the schema lacks a column")?;
            if let Some(column) = self.texts.get_mut(position) {
                let (values, present) = column.take(rows);
                writer
                    .typed::<ByteArrayType>()
                    .write_batch(&values, Some(&present), None)?;
            } else {
                let (values, present) = self.numbers[position - TEXTS.len()].take(rows);
                writer
                    .typed::<Int64Type>()
                    .write_batch(&values, Some(&present), None)?;
            }
            writer.close()?;
        }
        group.close()?;
        self.shared.clear();
        self.shared_bytes = 0;
        Ok(())
    }
}

impl Exporter for Parquet {
    fn event(&mut self, event: &Event, scene: &Scene) -> Result<()> {
        self.text(Text::Host, &scene.host.hostname);
        self.number(Number::Time, Some(event.time_ns));
        self.number(
            Number::Realtime,
            scene
                .clock
                .realtime_ns(event.time_ns)
                .map(i64::cast_unsigned),
        );
        self.number(Number::Pid, event.pid);
        if let Some(identity) = scene.identity(event.pid) {
            self.text(Text::Comm, &identity.comm);
            self.number(Number::Rank, identity.rank);
        }
        self.kind(&event.kind)?;
        self.rows += 1;
        if self.rows == ROWS_PER_GROUP || self.shared_bytes > TEXT_BYTES_PER_GROUP {
            self.write_group()?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, _: &Scene) -> Result<Vec<String>> {
        if self.rows > 0 {
            self.write_group()?;
        }
        std::io::Write::flush(&mut self.writer.into_inner()?)?;
        Ok(Vec::new())
    }
}
