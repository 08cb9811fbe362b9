//! One Parquet table of all events. The frequent kinds have columns, named as in `dump --json`;
//! the others keep their JSON in `details`.

mod rows;
mod writer;

use anyhow::Result;

use self::rows::Rows;
use self::writer::GroupWriter;
use super::{Exporter, Metadata, Output};
use hsatop_event::Event;
use hsatop_event::description::{EventRow, NumberColumn, TextColumn};

pub struct Parquet {
    rows: Rows,
    writer: GroupWriter,
}

impl Parquet {
    pub fn new(out: Output) -> Result<Self> {
        Ok(Self {
            rows: Rows::default(),
            writer: writer::start(out)?,
        })
    }
}

fn fill(row: &mut Rows, event: &Event, metadata: &Metadata) -> Result<()> {
    use NumberColumn::*;
    row.text(TextColumn::Type, event.kind.id().name());
    row.text(TextColumn::Host, &metadata.host.hostname);
    row.number(Time, event.time_ns);
    let realtime_ns = metadata.clock.realtime_ns(event.time_ns);
    realtime_ns.inspect(|ns| row.number(Realtime, ns.cast_unsigned()));
    event.pid.inspect(|&pid| row.number(Pid, pid.into()));
    if let Some(identity) = metadata.identity(event.pid) {
        row.text(TextColumn::Comm, &identity.comm);
        identity.rank.inspect(|&rank| row.number(Rank, rank.into()));
        identity
            .job
            .iter()
            .for_each(|job| row.text(TextColumn::Job, job));
    }
    if !event.kind.fill(row) {
        let details = serde_json::to_value(&event.kind)?;
        row.text(TextColumn::Details, &details.to_string());
        for (column, name) in [(Gpu, "gpu"), (Queue, "queue"), (Index, "index")] {
            details[name].as_u64().inspect(|&it| row.number(column, it));
        }
    }
    Ok(())
}

impl Exporter for Parquet {
    fn event(&mut self, event: &Event, metadata: &Metadata) -> Result<()> {
        fill(&mut self.rows, event, metadata)?;
        self.rows.count += 1;
        if self.rows.is_full() {
            self.writer.exchange(&mut self.rows)?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, _: &Metadata) -> Result<Vec<String>> {
        if self.rows.count > 0 {
            self.writer.exchange(&mut self.rows)?;
        }
        self.writer.finish()?;
        Ok(Vec::new())
    }
}
