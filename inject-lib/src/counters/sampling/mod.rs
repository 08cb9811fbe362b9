//! PC sampling, on each GPU that the process uses. It adds nothing to the application's queues.

mod choice;
mod sampler;

use std::collections::BTreeMap;

use tracer_common::inside::SamplingOptions;
use tracer_common::record::{DoorbellRecord, RecordKind};

use super::env::CounterEnv;
use super::gpu::GpuNode;
use super::remarks::{Remark, Remarks};
use crate::ffi::rocr::RuntimeThread;
use crate::output::CapturePhase;

pub struct GpuSampling {
    options: SamplingOptions,
    gpus: Vec<SampledGpu>,
    remarks: Remarks,
    /// The indices last sent, by the queue's id.
    indices: BTreeMap<u64, [u64; 2]>,
}

struct SampledGpu {
    node: GpuNode,
    /// A first queue on a GPU would have the runtime make others, which it never destroys.
    had_queues: bool,
    is_refused: bool,
    thread: Option<RuntimeThread<Result<(), String>>>,
}

impl GpuSampling {
    pub fn new(
        options: SamplingOptions,
        remarks: Remarks,
        gpus: impl Iterator<Item = GpuNode>,
    ) -> Self {
        let gpu = |node: GpuNode| SampledGpu {
            had_queues: node.has_doorbells(),
            node,
            is_refused: false,
            thread: None,
        };
        Self {
            options,
            gpus: gpus.map(gpu).collect(),
            remarks,
            indices: BTreeMap::new(),
        }
    }

    /// A pause destroys the samplers, as ROCr cannot start one again that it has stopped.
    pub fn tend(&mut self, env: CounterEnv) {
        self.send_doorbells(env);
        let (options, output) = (self.options, *env.output);
        let is_wanted = output.phase() != CapturePhase::Closed;
        for gpu in &mut self.gpus {
            if let Some(outcome) = gpu.thread.as_mut().and_then(RuntimeThread::outcome) {
                gpu.thread = None;
                if let Some(Err(why)) = outcome {
                    gpu.is_refused = true;
                    self.remarks.add(env, Remark::Declined(why));
                }
            }
            let node = gpu.node;
            let is_used = gpu.had_queues || env.has_queue_on(&node);
            match &mut gpu.thread {
                Some(thread) if !is_wanted => thread.ask_to_stop(),
                None if is_used && is_wanted && !gpu.is_refused => {
                    gpu.thread = RuntimeThread::spawn(env.alive, move |alive, stop| {
                        sampler::run(alive, output, &node, options, stop)
                    })
                }
                _ => {}
            }
        }
    }

    fn send_doorbells(&mut self, env: CounterEnv) {
        let earlier = std::mem::take(&mut self.indices);
        env.queues.for_each_followed(env.alive, |queue| {
            // The packets of an intercept queue have other indices on the GPU.
            let (ring, id) = (queue.ring, queue.id());
            let doorbell = ring.doorbell_number().filter(|_| !queue.is_intercepted());
            let indices @ [read_index, write_index] = [ring.read_index(), ring.write_index()];
            self.indices.insert(id, indices);
            if let Some((agent, doorbell)) = queue.agent().zip(doorbell)
                && earlier.get(&id) != Some(&indices)
            {
                let record = DoorbellRecord {
                    agent: agent as u64,
                    doorbell,
                    queue: id,
                    slots: ring.slots(),
                    read_index,
                    write_index,
                    time: env.output.now(),
                };
                env.output.send(RecordKind::Doorbell, &record.words());
            }
        });
    }

    pub fn finish(mut self, env: CounterEnv) {
        self.send_doorbells(env);
        let mut threads: Vec<_> = self.gpus.into_iter().filter_map(|it| it.thread).collect();
        threads.iter_mut().for_each(RuntimeThread::ask_to_stop);
        for why in threads.iter_mut().filter_map(|it| it.finish()?.err()) {
            self.remarks.add(env, Remark::Declined(why));
        }
    }
}
