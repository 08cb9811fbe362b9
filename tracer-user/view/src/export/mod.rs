//! Recordings in other tools' formats. Each exporter streams: its memory does not grow with the
//! length of the recording.

mod att;
mod jsonl;
pub mod lines;
mod metadata;
mod parquet;
mod profile;
mod rocprof;
mod timeline;
mod write_behind;

use std::fs;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::metadata::Metadata;
pub use self::profile::ProfileFormat;
use self::timeline::{Chrome, Perfetto, TimelineExporter};
use hsatop_event::{Event, Pid};
use hsatop_model::fleet::ClockError;
use hsatop_model::profile::Weight;
use hsatop_store::{Progress, Recording, RecordingReader, Window};
use hsatop_system::output::create_file;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportFormat {
    Perfetto,
    Chrome,
    Rocprofv3Csv,
    Rocprofv3Json,
    Rocpd,
    Parquet,
    Jsonl,
    Att,
    Profile(ProfileFormat, Weight),
}

pub struct ExportRequest<'a> {
    pub format: ExportFormat,
    pub output: &'a Path,
    pub overwrite: bool,
    /// One for each recording.
    pub windows: &'a [Window],
    /// Empty for all.
    pub pids: &'a [Pid],
}

trait Exporter {
    /// The metadata already includes the event.
    fn event(&mut self, event: &Event, metadata: &Metadata) -> Result<()>;
    /// The events that follow are of another recording, with other metadata.
    fn next_recording(&mut self) {}
    /// Returns a sentence on each kind of thing that the format had no proper place for.
    fn finish(self: Box<Self>, metadata: &Metadata) -> Result<Vec<String>>;
}

type Output = BufWriter<Box<dyn Write + Send>>;

impl ExportRequest<'_> {
    fn is_to_stdout(&self) -> bool {
        self.output == Path::new("-") || self.output == Path::new("/dev/stdout")
    }

    fn stream(&self) -> Result<Output> {
        let is_binary = matches!(
            self.format,
            ExportFormat::Perfetto
                | ExportFormat::Parquet
                | ExportFormat::Profile(ProfileFormat::Pprof, _)
        );
        let sink: Box<dyn Write + Send> = if self.is_to_stdout() {
            ensure!(
                !is_binary || !io::stdout().is_terminal(),
                "this format is binary: give -o a file, or use a pipe"
            );
            Box::new(io::stdout())
        } else {
            Box::new(create_file(self.output, self.overwrite)?)
        };
        Ok(BufWriter::with_capacity(1 << 16, sink))
    }

    fn exporter(&self, recordings: &[Recording]) -> Result<Box<dyn Exporter>> {
        let is_rocprofv3s = [
            ExportFormat::Rocprofv3Csv,
            ExportFormat::Rocprofv3Json,
            ExportFormat::Rocpd,
            ExportFormat::Att,
        ];
        ensure!(
            self.windows.len() == 1 || !is_rocprofv3s.contains(&self.format),
            "rocprofv3's formats have no place for a second host: export each file by itself, or \
             join them as perfetto or parquet"
        );
        Ok(match self.format {
            ExportFormat::Perfetto => {
                Box::new(TimelineExporter::new(Perfetto::new(self.stream()?)?))
            }
            ExportFormat::Chrome => Box::new(TimelineExporter::new(Chrome::new(self.stream()?)?)),
            ExportFormat::Rocprofv3Json => rocprof::json(self.stream()?)?,
            ExportFormat::Parquet => Box::new(parquet::Parquet::new(self.stream()?)?),
            ExportFormat::Jsonl => Box::new(jsonl::Jsonl(self.stream()?)),
            ExportFormat::Profile(format, weight) => Box::new(profile::ProfileExporter::new(
                self.stream()?,
                format,
                weight,
            )),
            _ if self.is_to_stdout() => {
                anyhow::bail!("this format cannot go to a pipe: give -o a path")
            }
            ExportFormat::Att => {
                let recording = recordings.first().context("there is no recording")?;
                Box::new(att::TraceDirectory::new(
                    recording,
                    self.output,
                    self.overwrite,
                ))
            }
            ExportFormat::Rocprofv3Csv => rocprof::csv(self.output, self.overwrite)?,
            ExportFormat::Rocpd => rocprof::rocpd(self.output, self.overwrite)?,
        })
    }
}

/// Says on stderr what the export lacks.
pub fn export(recordings: &[Recording], request: &ExportRequest) -> Result<()> {
    check_pids(recordings, request)?;
    let exporter = request.exporter(recordings)?;
    let outcome = stream(recordings, request, exporter);
    // Half a file would pass for a whole one.
    if outcome.is_err() && !request.is_to_stdout() && request.output.is_file() {
        fs::remove_file(request.output)?;
    }
    outcome.with_context(|| format!("cannot export to {}", request.output.display()))
}

/// Before an earlier output is replaced.
fn check_pids(recordings: &[Recording], request: &ExportRequest) -> Result<()> {
    let mut unseen = request.pids.to_vec();
    for (recording, &window) in recordings.iter().zip(request.windows) {
        let mut reader = recording.read(window);
        while !unseen.is_empty() && reader.next_chunk(|e| unseen.retain(|&pid| e.pid != Some(pid)))
        {
        }
    }
    match unseen.first() {
        Some(pid) => anyhow::bail!(
            "there is no process {pid} in the recording: `hsatop report` lists those that there are"
        ),
        None => Ok(()),
    }
}

fn stream(
    recordings: &[Recording],
    request: &ExportRequest,
    mut exporter: Box<dyn Exporter>,
) -> Result<()> {
    let (mut all, mut readers) = (Metadata::of_each(recordings, request.windows), Vec::new());
    let progress = Progress::start();
    for ((recording, &window), metadata) in recordings.iter().zip(request.windows).zip(&mut all) {
        if !readers.is_empty() {
            exporter.next_recording();
        }
        let take = |event: &Event| {
            if event
                .pid
                .is_some_and(|pid| !request.pids.is_empty() && !request.pids.contains(&pid))
            {
                return Ok(());
            }
            metadata.observe(event);
            exporter.event(event, metadata)
        };
        let mut reader = recording.read(window).with_unfinished();
        reader.drain(take, |reader| progress.show(reader))?;
        readers.push(reader);
    }
    let remarks = exporter.finish(all.last().context("there is no recording")?)?;
    drop(progress);
    readers.iter().for_each(RecordingReader::warn);
    let clocks = ClockError::among(all.iter().map(|it| (&it.host, it.clock_offset.as_ref())));
    let of_clocks = clocks.sentence().filter(|_| all.len() > 1);
    let lists_dispatches = !matches!(request.format, ExportFormat::Profile(..));
    for remark in all
        .iter()
        .flat_map(Metadata::losses)
        .chain(
            all.iter()
                .flat_map(Metadata::about_uncaptured_work)
                .filter(|_| lists_dispatches),
        )
        .chain(
            all.iter()
                .find_map(Metadata::about_sampling)
                .filter(|_| lists_dispatches),
        )
        .chain(remarks)
        .chain(of_clocks)
    {
        hsatop_system::warn!("{remark}");
    }
    Ok(())
}
