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

use super::{Exporter, Metadata, Output};
use hsatop_event::Event;
use hsatop_event::description::{EventRow, NumberColumn, TextColumn};

const ROWS_PER_GROUP: usize = 1 << 17;
const TEXT_BYTES_PER_GROUP: usize = 32 << 20;

const TEXTS: &[&str] = TextColumn::NAMES;
const NUMBERS: &[&str] = NumberColumn::NAMES;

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

impl EventRow for Parquet {
    fn text(&mut self, column: TextColumn, text: &str) {
        let value = self.shared.get(text).cloned().unwrap_or_else(|| {
            self.shared_bytes += text.len();
            self.shared
                .entry(text.to_owned())
                .or_insert(text.into())
                .clone()
        });
        self.texts[column as usize].set(self.rows, value);
    }

    fn number(&mut self, column: NumberColumn, value: u64) {
        self.numbers[column as usize].set(self.rows, value as i64);
    }
}

fn fill(row: &mut dyn EventRow, event: &Event, metadata: &Metadata) -> Result<()> {
    use NumberColumn::*;
    row.text(TextColumn::Type, event.kind.id().name());
    row.text(TextColumn::Host, &metadata.host.hostname);
    row.number(Time, event.time_ns);
    let realtime_ns = metadata.clock.realtime_ns(event.time_ns);
    row.optional(Realtime, realtime_ns.map(i64::cast_unsigned));
    row.optional(Pid, event.pid);
    if let Some(identity) = metadata.identity(event.pid) {
        row.text(TextColumn::Comm, &identity.comm);
        row.optional(Rank, identity.rank);
        identity
            .job
            .iter()
            .for_each(|job| row.text(TextColumn::Job, job));
    }
    if !event.kind.fill(row) {
        let details = serde_json::to_value(&event.kind)?;
        row.text(TextColumn::Details, &details.to_string());
        for (column, name) in [(Gpu, "gpu"), (Queue, "queue"), (Index, "index")] {
            row.optional(column, details[name].as_u64());
        }
    }
    Ok(())
}

impl Exporter for Parquet {
    fn event(&mut self, event: &Event, metadata: &Metadata) -> Result<()> {
        fill(self, event, metadata)?;
        self.rows += 1;
        if self.rows == ROWS_PER_GROUP || self.shared_bytes > TEXT_BYTES_PER_GROUP {
            self.write_group()?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, _: &Metadata) -> Result<Vec<String>> {
        if self.rows > 0 {
            self.write_group()?;
        }
        std::io::Write::flush(&mut self.writer.into_inner()?)?;
        Ok(Vec::new())
    }
}
