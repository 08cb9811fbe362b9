//! A seeded stream of varied kernels with jittered times, for tests and benchmarks.

use std::sync::Arc;

use hsatop_event::{
    Attach, ClockPair, Clocks, Dispatch, Event, GpuInfo, Host, Identity, Kernel, Kind, Pid,
    ProcessStart, Registers, SECOND_NS, Shape, Submit, Tick, Timing,
};

pub const PID: Pid = 4242;
pub const START_NS: u64 = 1000 * SECOND_NS;
const KERNELS: u64 = 200;
const QUEUES: usize = 4;

/// One process that launches 200 kernels in random order on four queues of two GPUs. Each kernel
/// has a typical duration of 2 to 200 µs, which varies by 20%; each launch has its own submit.
pub struct SyntheticStream {
    random: u64,
    kernels: Vec<(Arc<Kernel>, Shape, u64)>,
    /// For each queue, the next index and when its last kernel ends.
    queues: [(u64, u64); QUEUES],
    now_ns: u64,
    next_tick_ns: u64,
    launches: u64,
}

impl SyntheticStream {
    pub fn new(seed: u64) -> Self {
        let mut stream = Self {
            random: seed,
            kernels: Vec::new(),
            queues: [(0, 0); QUEUES],
            now_ns: START_NS,
            next_tick_ns: START_NS + SECOND_NS,
            launches: 0,
        };
        stream.kernels = (0..KERNELS).map(|number| stream.kernel(number)).collect();
        stream
    }

    /// The events that precede the first launch.
    pub fn opening() -> Vec<Event> {
        let host = Host {
            hostname: "synthetic".to_owned(),
            stall_after_ns: 5 * SECOND_NS,
            ..Host::default()
        };
        let realtime = ClockPair {
            boottime_ns: START_NS,
            other_ns: 1_800_000_000 * SECOND_NS,
            error_ns: 50,
        };
        let gpu = |index| GpuInfo {
            index,
            gfx: "gfx90a".to_owned(),
            node: index + 1,
            ..GpuInfo::default()
        };
        let identity = Identity {
            comm: "train".to_owned(),
            ..Identity::default()
        };
        let attach = Attach {
            attached: true,
            ..Attach::default()
        };
        vec![
            Event::of_machine(START_NS, Kind::Host(Box::new(host))),
            Event::of_machine(
                START_NS,
                Kind::Clocks(Clocks {
                    realtime,
                    ..Clocks::default()
                }),
            ),
            Event::of_machine(START_NS, Kind::Gpu(Box::new(gpu(0)))),
            Event::of_machine(START_NS, Kind::Gpu(Box::new(gpu(1)))),
            Event::of_process(
                START_NS,
                PID,
                Kind::ProcessStart(Box::new(ProcessStart { identity })),
            ),
            Event::of_process(START_NS, PID, Kind::Attach(attach)),
        ]
    }

    /// Replaces `events` with the next `launches` dispatches and their submits, in time order.
    pub fn refill(&mut self, events: &mut Vec<Event>, launches: usize) {
        events.clear();
        (0..launches).for_each(|_| self.launch(events));
        if self.now_ns >= self.next_tick_ns {
            self.next_tick_ns += SECOND_NS;
            events.push(Event::of_machine(self.now_ns, Kind::Tick(Tick::default())));
        }
        events.sort_by_key(|event| event.time_ns);
    }

    fn launch(&mut self, events: &mut Vec<Event>) {
        self.now_ns += 16_000 + self.below(8_000);
        self.launches += 1;
        let (which, queue) = (self.below(KERNELS) as usize, self.below(QUEUES as u64));
        let (kernel, shape, typical_ns) = self.kernels[which].clone();
        let (index, free_ns) = self.queues[queue as usize];
        let start_ns = free_ns.max(self.now_ns) + 1_000 + self.below(2_000);
        let end_ns = start_ns + typical_ns * 9 / 10 + self.below(typical_ns / 5);
        self.queues[queue as usize] = (index + 1, end_ns);
        let (gpu, submit_ns) = (Some(queue as u32 / 2), self.now_ns);
        let submit = Submit {
            gpu,
            queue,
            first_index: index,
            packets: 1,
            tid: PID,
            submit_ns,
            ..Submit::default()
        };
        let dispatch = Dispatch {
            gpu,
            queue,
            index,
            kernel,
            shape,
            tid: PID,
            correlation: Some(self.launches),
            submit_ns,
            start_ns: Some(start_ns),
            end_ns: Some(end_ns),
            timing: Timing::Timed,
            untimed_reason: None,
            origin: Default::default(),
        };
        events.push(Event::of_process(submit_ns, PID, Kind::Submit(submit)));
        events.push(Event::of_process(end_ns, PID, Kind::Dispatch(dispatch)));
    }

    fn kernel(&mut self, number: u64) -> (Arc<Kernel>, Shape, u64) {
        let symbol = format!(
            "_ZN2at6native18elementwise_kernelILi{number}ELi{}EEEvPKfPfl",
            self.below(999)
        );
        let registers = Registers {
            vgprs: 32,
            accum_vgprs: 0,
            sgprs: 48,
        };
        let shape = Shape {
            grid: [256 << self.below(12), 1, 1],
            workgroup: [256, 1, 1],
            ..Shape::default()
        };
        let typical_ns = 2_000.0 * 100f64.powf(self.below(1000) as f64 / 1000.0);
        (
            Arc::new(Kernel::from_symbol(&symbol, Some(registers))),
            shape,
            typical_ns as u64,
        )
    }

    /// From the high bits of a linear congruential generator.
    fn below(&mut self, bound: u64) -> u64 {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        ((self.random >> 32) * bound) >> 32
    }
}
