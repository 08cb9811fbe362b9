//! Samples one GPU, on a thread of its own: a flush waits for the GPU, and has no timeout.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tracer_common::inside::{SAMPLE_WORDS, SamplingOptions};
use tracer_common::record::{PcSamplesRecord, PcSamplingRecord, RecordKind};

use super::choice::{Support, driver_refusal};
use crate::counters::find_library::other_profiler;
use crate::counters::gpu::GpuNode;
use crate::counters::lock::{Claim, TAKEN};
use crate::ffi::driver::KfdSampling;
use crate::ffi::rocr::{Alive, HALF_BUFFER_SAMPLES, PcSampler, StopRequest, sampling_offers};
use crate::output::Output;

const FLUSH_INTERVAL: Duration = Duration::from_millis(40);
const SAMPLES_A_RECORD: usize = 1024;

/// The error is why the GPU cannot be sampled.
pub fn run(
    alive: Alive,
    output: Output,
    node: &GpuNode,
    options: SamplingOptions,
    stop: &StopRequest,
) -> Result<(), String> {
    let driver = node.gpu_id().and_then(KfdSampling::open);
    let (version, offers) = sampling_offers(alive, node.agent);
    let support = Support {
        gfx: node.gpu.gfx(),
        version,
        offers,
        revision: (driver.as_ref())
            .map_or(Err(io::ErrorKind::NotFound.into()), KfdSampling::revision),
    };
    let (method, mut interval) = support.choose(options)?;
    // ROCr reads its buffer from the CPU, and would crash.
    if node.agent.is_memory_visible(alive) != Some(true) {
        return Err(
            "the CPU cannot read all of its memory; enable Resizable BAR in the machine's firmware"
                .to_owned(),
        );
    }
    if let Some(other) = other_profiler() {
        return Err(format!(
            "another profiler ({other}) is in the process, and may be sampling; run the job without it"
        ));
    }
    let _claim = Claim::take(node).ok_or(TAKEN)?;
    let driver = driver.filter(|_| support.revision.is_ok());
    let created = driver.as_ref().map(|it| it.create(method, &mut interval));
    let id = (created.transpose()).map_err(|error| driver_refusal(&error, method, interval))?;

    let (agent, lost) = (node.number as u64, Arc::new(AtomicU64::new(0)));
    let delivered = Arc::new(AtomicU64::new(0));
    let receiver = {
        let delivered = Arc::clone(&delivered);
        let (head, lost) = (
            PcSamplesRecord {
                agent,
                method: method as u64,
            },
            Arc::clone(&lost),
        );
        move |samples: &[u64], lost_before| {
            let is_unsent = |part: &&[u64]| {
                !output.send(RecordKind::PcSamples, &[&head.words(), *part].concat())
            };
            let unsent = samples
                .chunks(SAMPLES_A_RECORD * SAMPLE_WORDS)
                .filter(is_unsent);
            let unsent = unsent.map(<[u64]>::len).sum::<usize>() / SAMPLE_WORDS;
            delivered.fetch_add((samples.len() / SAMPLE_WORDS) as u64, Relaxed);
            lost.fetch_add(lost_before + unsent as u64, Relaxed);
        }
    };
    // ROCr forgets some of its losses, but there are none unless a half was full.
    let may_have_overflowed = || delivered.load(Relaxed) >= HALF_BUFFER_SAMPLES;
    let announce = |is_running: bool| {
        let record = PcSamplingRecord {
            agent,
            method: method as u64,
            interval,
            is_running: is_running.into(),
            lost: lost.swap(0, Relaxed),
            may_have_overflowed: may_have_overflowed().into(),
        };
        output.send(RecordKind::PcSampling, &record.words());
    };
    let failure = |status| {
        format!(
            "the runtime refused it with status {status:#x}; the job may be sampling itself, or be short of memory"
        )
    };
    let sampler = PcSampler::create(alive, node.agent, (method, interval), id, receiver)
        .inspect_err(|_| {
            driver
                .iter()
                .zip(id)
                .for_each(|(driver, id)| driver.destroy(id))
        })
        .map_err(failure)?;
    sampler.start().map_err(failure)?;
    announce(true);
    while !stop.comes_within(FLUSH_INTERVAL) {
        sampler.flush();
        if lost.load(Relaxed) > 0 || may_have_overflowed() {
            announce(true);
        }
        delivered.store(0, Relaxed);
    }
    drop(sampler);
    announce(false);
    Ok(())
}
