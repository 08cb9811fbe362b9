//! Measures recordings: `recording [DISPATCHES [FILE]]` prints one JSON object of figures.
//!
//! It runs on one core, and each rate is by the CPU time of all its threads. FILE is kept.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hsatop_model::Model;
use hsatop_store::{Options, Playback, Recorder, Recording, Window};
use hsatop_system::clock::{now_ns, read_ns};
use hsatop_view::report::Report;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use rustix::time::ClockId;
use test_support::synthetic::SyntheticStream;

/// About what one round of the collector holds at a high rate.
const BATCH: usize = 2_000;
const SEEKS: u64 = 10;

fn main() -> Result<()> {
    let mut core = CpuSet::new();
    core.set(sched_getcpu());
    sched_setaffinity(None, &core)?;
    let mut arguments = std::env::args().skip(1);
    let asked: usize = arguments
        .next()
        .map_or(Ok(2_000_000), |count| count.parse())?;
    let directory = tempfile::tempdir()?;
    let path = arguments
        .next()
        .map_or(directory.path().join("bench.hsatop"), PathBuf::from);
    let batches = asked.div_ceil(BATCH);
    let dispatches = (batches * BATCH) as f64;

    let write_ns = write(&path, batches)?;
    let (reported, report_ns) = on_cpu(|| report(&path));
    ensure!(
        reported? == Some(dispatches as u64),
        "the report counts other dispatches than were written"
    );
    let peak_kib = procfs::process::Process::myself()?.status()?.vmhwm;
    let (playback, open_ns) = on_cpu(|| Playback::open(&path));
    let figures = serde_json::json!({
        "dispatches": dispatches,
        "bytes_per_dispatch": path.metadata()?.len() as f64 / dispatches,
        "written_per_second": dispatches * 1e9 / write_ns as f64,
        "reported_per_second": dispatches * 1e9 / report_ns as f64,
        "peak_rss_bytes": peak_kib.map(|kib| kib * 1024),
        "open_ms": open_ns as f64 / 1e6,
        "slowest_seek_ms": slowest_seek_ns(&playback?) as f64 / 1e6,
    });
    println!("{figures}");
    Ok(())
}

fn timed<T>(clock: ClockId, work: impl FnOnce() -> T) -> (T, u64) {
    let before = read_ns(clock);
    (work(), read_ns(clock) - before)
}

fn on_cpu<T>(work: impl FnOnce() -> T) -> (T, u64) {
    timed(ClockId::ProcessCPUTime, work)
}

/// The time taken, less that of making up the events.
fn write(path: &Path, batches: usize) -> Result<u64> {
    let (mut stream, mut events, mut making_ns) = (SyntheticStream::new(1), Vec::new(), 0);
    let (outcome, all_ns) = on_cpu(|| {
        let mut recorder = Recorder::create(path, Options::default())?;
        recorder.write(&SyntheticStream::opening())?;
        for _ in 0..batches {
            making_ns += timed(ClockId::ThreadCPUTime, || stream.refill(&mut events, BATCH)).1;
            recorder.write(&events)?;
        }
        recorder.finish()
    });
    outcome.map(|()| all_ns - making_ns)
}

fn report(path: &Path) -> Result<Option<u64>> {
    let report = Report::of(
        &[Recording::open(path)?],
        &[Window::ALL],
        &Default::default(),
    );
    Ok(report.fleet.hosts[0]
        .snapshot
        .processes
        .first()
        .and_then(|process| process.dispatches))
}

/// By the clock: from asking for a moment to a snapshot with the dispatches that follow it.
fn slowest_seek_ns(playback: &Playback) -> u64 {
    let (first_ns, last_ns) = playback.span();
    let seek = |step| {
        let began_ns = now_ns();
        let mut playback = playback.seek(first_ns + (last_ns - first_ns) / SEEKS * step);
        let (mut model, mut events) = (Model::default(), 0);
        while events < 1000
            && playback.next_chunk(|event| {
                events += 1;
                model.fold(event);
            })
        {}
        std::hint::black_box(model.snapshot());
        now_ns() - began_ns
    };
    (0..SEEKS).map(seek).max().unwrap_or(0)
}
