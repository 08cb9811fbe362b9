//! Budgets, gaps and steps of made-up jobs, whose times are exact.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::Model;
use crate::snapshot::{FindingKind, PhaseKind, Process, TimeUse};
use hsatop_event::*;

const US: u64 = 1000;

/// Launches each kernel so that it starts a microsecond after its submit.
struct Job {
    model: Model,
    now_ns: u64,
    index: u64,
    gpu: GpuIndex,
}

impl Job {
    fn new() -> Self {
        let mut job = Self {
            model: Model::default(),
            now_ns: SECOND_NS,
            index: 0,
            gpu: 0,
        };
        job.add(Kind::Attach(Attach {
            attached: true,
            ..Attach::default()
        }));
        job
    }

    fn add(&mut self, kind: Kind) -> &mut Self {
        self.model.fold(Event::of_process(self.now_ns, 7, kind));
        self
    }

    fn dispatch(&mut self, name: &str, submit_ns: u64, span: Option<(u64, u64)>) -> &mut Self {
        self.index += 1;
        self.add(Kind::Dispatch(Dispatch {
            gpu: Some(self.gpu),
            queue: self.gpu.into(),
            index: self.index,
            kernel: Arc::new(Kernel::from_symbol(name, None)),
            submit_ns,
            start_ns: span.map(|it| it.0),
            end_ns: span.map(|it| it.1),
            ..Dispatch::default()
        }))
    }

    /// Submitted `waited_us` before it starts.
    fn run_after(&mut self, waited_us: u64, name: &str, us: u64) -> &mut Self {
        let (submit_ns, start_ns) = (self.now_ns, self.now_ns + waited_us * US);
        self.now_ns = start_ns + us * US;
        self.dispatch(name, submit_ns, Some((start_ns, self.now_ns)))
    }

    fn run(&mut self, name: &str, us: u64) -> &mut Self {
        self.run_after(0, name, us)
    }

    fn sleep(&mut self, us: u64) -> &mut Self {
        self.now_ns += us * US;
        self
    }

    fn copy(&mut self, us: u64) -> &mut Self {
        let start_ns = self.now_ns;
        self.now_ns += us * US;
        self.add(Kind::Copy(MemoryCopy {
            direction: Direction::HostToDevice,
            bytes: 8 << 20,
            destination_gpu: Some(self.gpu),
            submit_ns: start_ns,
            start_ns: Some(start_ns),
            end_ns: Some(self.now_ns),
            ..MemoryCopy::default()
        }))
    }

    /// A model of many layers, whose kernels have names that start with `prefix`.
    fn forward(&mut self, prefix: &str, layers: u32) -> &mut Self {
        self.run("embed", 10);
        for _ in 0..layers {
            self.run("norm", 2)
                .run(&format!("{prefix}attend"), 20)
                .run(&format!("{prefix}project"), 30);
        }
        self.run("sample", 10)
    }

    fn process(&self) -> Process {
        self.model.snapshot().processes.remove(0)
    }
}

fn uses_us(process: &Process) -> Vec<(TimeUse, u64)> {
    let parts = process.budget.iter().flat_map(|it| &it.parts);
    parts.map(|it| (it.cause, it.total_ns / US)).collect()
}

#[test]
fn each_gap_goes_to_its_cause() {
    let mut job = Job::new();
    job.run("a", 1000)
        .sleep(900)
        .run("b", 1)
        .copy(800)
        .run("c", 1);
    let signal = Some(0x40);
    job.add(Kind::Submit(Submit {
        queue: 9,
        signal,
        ..Submit::default()
    }));
    job.index += 1;
    let waits_for = vec![0x40];
    job.add(Kind::Barrier(hsatop_event::Barrier {
        index: job.index,
        waits_for,
        ..Default::default()
    }));
    job.run_after(700, "d", 1);
    let event = DriverEventKind::QueueEviction;
    job.add(Kind::Driver(DriverEvent {
        event,
        ..DriverEvent::default()
    }));
    job.run_after(600, "e", 1);
    let event = DriverEventKind::QueueRestore;
    job.add(Kind::Driver(DriverEvent {
        event,
        ..DriverEvent::default()
    }));
    job.run_after(500, "f", 1);
    job.dispatch("untimed", job.now_ns, None)
        .sleep(400)
        .run("g", 1);

    let process = job.process();
    use TimeUse::*;
    let expected = [
        (NothingSubmitted, 900),
        (Copy, 800),
        (Barrier, 700),
        (Eviction, 600),
        (StartDelay, 500),
        (Unknown, 400),
    ];
    assert_eq!(
        uses_us(&process),
        [&[(Kernels, 1006)][..], &expected].concat()
    );
    let gaps = process.gaps.iter().map(|it| (it.cause, it.total_ns / US));
    assert_eq!(Vec::from_iter(gaps), expected);
    let barrier = &process.gaps[2];
    assert_eq!(
        (
            &*barrier.before.0.name,
            &*barrier.after.0.name,
            barrier.waited_for_queue
        ),
        ("c", "d", Some(9))
    );
}

#[test]
fn gpus_that_take_turns_each_have_their_own_figure() {
    let mut job = Job::new();
    for _ in 0..100 {
        job.gpu = 0;
        job.run("first half", 530);
        job.gpu = 1;
        job.run("second half", 340).sleep(130);
    }
    let process = job.process();
    let busy = process
        .per_gpu
        .iter()
        .map(|it| (it.busy_ns, it.dispatches, it.gaps[0].cause));
    let expected = [530, 340].map(|us| (Some(100 * us * US), Some(100), TimeUse::OtherGpu));
    assert_eq!(Vec::from_iter(busy), expected);
    assert_eq!(process.findings[0].kind, FindingKind::TakingTurns);
    assert!(
        process.findings[0]
            .text
            .contains("GPU 0 busy 53% and GPU 1 34%")
    );
}

#[test]
fn a_long_kernel_that_is_reported_late_leaves_no_gap_behind() {
    let mut job = Job::new();
    let start_ns = job.now_ns;
    for _ in 0..50_000 {
        job.run("short", 1).sleep(9);
    }
    job.dispatch("long", start_ns, Some((start_ns, job.now_ns)));
    let process = job.process();
    assert_eq!(uses_us(&process), [(TimeUse::Kernels, 500_000)]);
    assert!(process.gaps.is_empty() && process.budget.unwrap().estimated);
}

#[test]
fn a_step_is_a_token_and_neither_a_layer_nor_a_request() {
    let mut job = Job::new();
    job.copy(5000).copy(5000);
    for request in 0..40 {
        job.forward("batched ", 30).sleep(300);
        for token in 0..64 {
            job.forward("", 30).sleep(if (request, token) == (30, 7) {
                9300
            } else {
                300
            });
        }
        job.sleep(50_000);
    }
    let steps = job.process().steps.unwrap();
    assert_eq!(
        (steps.count, steps.kernels, steps.waits),
        (40 * 64, 92.0, 1.0)
    );
    assert_eq!(
        (steps.duration.min_ns, steps.duration.max_ns),
        (1880 * US, 10_880 * US)
    );
    assert_eq!(
        steps.slowest.text,
        "It was idle for 9.00 ms longer than the others, with a gap of 9.30 ms between sample and embed."
    );
    let phases = steps.phases.iter().map(|it| (it.kind, it.steps));
    let [load, prompt, generation] = [
        (PhaseKind::Copies, None),
        (PhaseKind::Other, None),
        (PhaseKind::Steps, Some(64)),
    ];
    assert_eq!(
        Vec::from_iter(phases.take(5)),
        [load, prompt, generation, prompt, generation]
    );
    assert_eq!(steps.phases.len() as u64 + steps.more_phases, 81);
}

#[test]
fn the_latest_step_time_is_of_the_steps_that_the_job_takes_now() {
    let mut job = Job::new();
    let lately_ms = |job: &Job| {
        job.process()
            .steps
            .unwrap()
            .lately_ns
            .map(|ns| ns / 1_000_000)
    };
    for _ in 0..33_000 {
        job.run("a", 4000).run("b", 1000);
    }
    assert_eq!(lately_ms(&job), Some(5));
    for number in 0..100 {
        job.run(&format!("tune{number}"), 10);
    }
    assert_eq!(lately_ms(&job), None);
    for _ in 0..200 {
        job.run("c", 15_000).run("d", 5000);
    }
    assert_eq!(lately_ms(&job), Some(20));
    assert_eq!(job.process().steps.unwrap().count, 33_000);
}

#[test]
fn without_a_wait_a_step_is_the_longest_repetition() {
    let mut job = Job::new();
    for step in 0..20 {
        job.forward("", 12)
            .forward("backward ", 12)
            .run("update", if step == 9 { 700 } else { 100 });
    }
    let steps = job.process().steps.unwrap();
    assert_eq!((steps.kernels, steps.waits), (77.0, 0.0));
    assert!((19..=20).contains(&steps.count));
    assert_eq!(
        steps.slowest.text,
        "update took 700 µs, against 100 µs in the others."
    );
}

#[test]
fn replays_of_a_graph_are_steps_although_its_kernels_repeat_within_it() {
    let mut job = Job::new();
    for _ in 0..30 {
        (0..300).for_each(|node| _ = job.run(["a", "b", "c"][node % 3], 5));
        job.sleep(80);
    }
    let steps = job.process().steps.unwrap();
    assert_eq!((steps.count, steps.kernels), (30, 300.0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn kernels_in_a_random_order_have_no_steps(order in prop::collection::vec(0..20_u8, 500..1000)) {
        let mut job = Job::new();
        order.iter().for_each(|kernel| _ = job.run(&kernel.to_string(), 5).sleep(5));
        prop_assert_eq!(job.process().steps, None);
    }

    #[test]
    fn any_work_gives_budgets_that_add_up_and_agree_with_the_busy_time(
        work in prop::collection::vec((0..3_u32, 0..2000_u64, 0..90_u64, 0..50_u64, 0..5_u8), 1..80),
    ) {
        let mut job = Job::new();
        for (gpu, start_us, us, waited_us, kernel) in work {
            (job.gpu, job.now_ns) = (gpu, SECOND_NS + start_us * US);
            match kernel {
                0 => job.copy(us + 1),
                _ => job.run_after(waited_us, &kernel.to_string(), us + 1),
            };
        }
        let process = job.process();
        let span_ns = process.budget.as_ref().unwrap().span_ns;
        let of_gpus = process.per_gpu.iter().map(|it| (it.busy_ns, &it.budget, &it.gaps));
        for (busy_ns, budget, gaps) in of_gpus.chain([(process.busy_ns, &process.budget, &process.gaps)]) {
            let parts = &budget.as_ref().unwrap().parts;
            let kernels = parts.iter().find(|it| it.cause == TimeUse::Kernels);
            let kernel_ns = kernels.map_or(0, |it| it.total_ns);
            prop_assert_eq!(parts.iter().map(|it| it.total_ns).sum::<u64>(), span_ns);
            prop_assert_eq!(Some(kernel_ns), busy_ns);
            prop_assert!(gaps.iter().map(|it| it.total_ns).sum::<u64>() <= span_ns - kernel_ns);
        }
    }
}

#[test]
fn a_ledger_on_another_thread_comes_to_the_same() {
    let mut events = Vec::new();
    test_support::synthetic::SyntheticStream::new(1).refill(&mut events, 5 * super::HELD);
    let [alone, parallel] = [false, true].map(|is_parallel| {
        let mut model = Model {
            is_parallel,
            ..Model::default()
        };
        events.iter().for_each(|event| model.fold(event.clone()));
        let process = model.snapshot().processes.remove(0);
        (process.budget, process.gaps, process.busy_ns)
    });
    assert!(alone.0.is_some() && !alone.1.is_empty());
    assert_eq!(alone, parallel);
}
