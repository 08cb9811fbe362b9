//! A machine with one of everything, folded from events by the real model.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use hsatop_event::{Event, Pid, SECOND_NS};
use hsatop_model::Model;
use hsatop_model::snapshot::{Finding, FindingKind, Snapshot};

pub const SERVER: Pid = 4100;
pub const FIRST_RANK: Pid = 4200;
pub const LEAKER: Pid = 4300;
const CRASHED: Pid = 4400;
const MIB: u64 = 1 << 20;
const SECONDS: u64 = 40;

const KERNELS: [(&str, u64); 4] = [
    (
        "void vllm::paged_attention_v2<__half, 128, 16>(__half*, float const*, int)",
        42_000,
    ),
    (
        "void at::native::vectorized_elementwise_kernel<4, at::native::AddFunctor<float>>(int, float*)",
        4_000,
    ),
    (
        "Cijk_Ailk_Bljk_HHS_BH_MT128x128x32_MI32x32x8x1_SN_1LDSB1_APM1_ABV0_ACED0",
        95_000,
    ),
    (
        "void at::native::vectorized_elementwise_kernel<4, at::native::MulFunctor<float>>(int, float*)",
        5_000,
    ),
];

#[derive(Default)]
struct Script(Vec<Event>);

impl Script {
    fn add(&mut self, time_ns: u64, pid: impl Into<Option<Pid>>, kind: &str, mut fields: Value) {
        fields["time_ns"] = json!(time_ns);
        fields["pid"] = json!(pid.into());
        fields["type"] = json!(kind);
        self.0.push(serde_json::from_value(fields).expect(kind));
    }

    fn start(&mut self, pid: Pid, comm: &str, mut identity: Value) {
        identity["comm"] = json!(comm);
        identity["command"] = json!(["/usr/bin/python3", comm, "--steps", "100000"]);
        (identity["user"], identity["uid"]) = (json!("ada"), json!(1000));
        self.add(0, pid, "process_start", identity);
        self.add(
            0,
            pid,
            "coverage",
            json!({"calls": true, "allocations": true}),
        );
        self.add(
            0,
            pid,
            "runtime",
            json!({"path": "/opt/rocm/lib/libhsa-runtime64.so.1"}),
        );
    }

    fn opening(&mut self) {
        let host =
            json!({"hostname": "node7", "title": "test data", "stall_after_ns": 5 * SECOND_NS});
        self.add(0, None, "host", host);
        for gpu in 0..2 {
            self.add(
                0,
                None,
                "gpu",
                json!({"index": gpu, "gfx": "gfx90a", "name": "MI250X"}),
            );
        }
        let under = |pid, comm| json!([{"pid": pid, "comm": comm}, {"pid": 1, "comm": "init"}]);
        let server = json!({"container": "3f2a9c41d07be5566", "inner_pid": 7, "ancestors": under(4099, "tini")});
        self.start(SERVER, "vllm", server);
        for rank in 0..8 {
            let identity =
                json!({"rank": rank, "slurm_job": "881", "ancestors": under(4199, "torchrun")});
            self.start(FIRST_RANK + rank, "train", identity);
        }
        self.start(LEAKER, "eval\x1b[2J", json!({}));
        self.start(CRASHED, "solver", json!({}));
        self.add(0, SERVER, "attach", json!({"attached": true}));
        let pools = json!([{"label": "vram", "bytes": 65536 * MIB}]);
        self.add(
            0,
            SERVER,
            "agent",
            json!({"gpu": 0, "name": "gfx90a", "pools": pools}),
        );
        let object = json!({"uri": "file:///lib/libtorch_hip.so#offset=4096", "gpu": 0, "load_bytes": MIB, "load_base": 1 << 30});
        self.add(0, SERVER, "code_object", object);
        self.add(
            0,
            SERVER,
            "loss",
            json!({"what": "undecoded_packets", "count": 3}),
        );
        let fault = json!({"gpu": 1, "address": 0x7f00_2000, "reason": "page not present", "kernel": "stencil"});
        self.add(SECOND_NS, CRASHED, "fault", fault);
        self.add(
            SECOND_NS,
            CRASHED,
            "process_exit",
            json!({"status": {"signal": 6}}),
        );
        self.add(
            SECOND_NS,
            None,
            "driver",
            json!({"gpu": 1, "event": "vm_fault"}),
        );
    }

    fn second(&mut self, second: u64) {
        let now = second * SECOND_NS;
        for gpu in 0..2 {
            let sample = json!({
                "gpu": gpu, "busy_percent": if gpu == 0 { 55 + second % 7 * 3 } else { 100 },
                "vram_used_bytes": (20_000 + gpu * 30_000) * MIB, "vram_total_bytes": 65536 * MIB,
                "vram_unowned_bytes": gpu * 4096 * MIB, "shader_clock_mhz": 1700, "power_watts": 310 + second,
                "power_cap_watts": 500, "temperature_celsius": 61 + gpu,
            });
            self.add(now, None, "gpu_sample", sample);
        }
        self.server(second);
        (0..8).for_each(|rank| self.rank(rank, now));
        let allocation = json!({"address": second << 32, "bytes": 64 * MIB, "pool": "vram", "gpu": 0, "stack": ["hipMalloc", "keep_logits", "main"]});
        self.add(now, LEAKER, "memory", allocation);
        self.add(
            now,
            LEAKER,
            "gpu_use",
            json!({"uses": [{"gpu": 0, "vram_bytes": (900 + 64 * second) * MIB}]}),
        );
        self.add(
            now,
            None,
            "tick",
            json!({"own_cpu": 0.012, "own_rss_bytes": 31 * MIB}),
        );
    }

    fn rank(&mut self, rank: Pid, now: u64) {
        let (pid, kernel) = (FIRST_RANK + rank, "ncclKernel_AllReduce_RING_LL_Sum_float");
        let mut queue =
            json!({"id": 1, "gpu": 1, "slots": 4096, "read_index": 9120, "write_index": 9120});
        let mut activity = "sleeping";
        if rank != 5 {
            (queue["write_index"], queue["stalled_ns"]) = (json!(9122), json!(now));
            (queue["stalled_is_lower_bound"], queue["head_kernel"]) = (json!(true), json!(kernel));
            queue["pending"] = json!([
                {"index": 9120, "packet": "dispatch", "kernel": kernel},
                {"index": 9121, "packet": "barrier", "waits_for": [{"signal": 0x7f10, "value": 1}]},
            ]);
            let wait =
                json!({"tid": pid, "function": "hsa_signal_wait_scacquire", "signal": 0x7f10});
            self.add(now, pid, "waits", json!({"waits": [wait]}));
            activity = "waiting for a GPU event";
        }
        self.add(now, pid, "queues", json!({"queues": [queue]}));
        let busy = if rank == 5 { 0 } else { 50 };
        let kernels = json!([[{"kernel": kernel, "symbol": kernel}, 50]]);
        let kernels = if rank == 5 { json!([]) } else { kernels };
        self.add(now, pid, "head_samples", json!({"period_ns": SECOND_NS, "samples": 50, "busy_samples": busy, "kernels": kernels}));
        let thread = json!({"tid": pid, "comm": "train", "cpu": 0, "activity": activity, "unchanged_ns": now});
        self.add(now, pid, "threads", json!({"cpu": 0, "threads": [thread]}));
    }

    fn server(&mut self, second: u64) {
        let now = second * SECOND_NS;
        let mut time = now - 2_000_000;
        for index in second * 20..second * 20 + 20 {
            let (name, ns) = KERNELS[index as usize % KERNELS.len()];
            let (start, end) = (time + 6_000, time + 6_000 + ns + index % 5 * ns / 8);
            let dispatch = json!({
                "gpu": 0, "queue": 1, "index": index, "kernel": name, "symbol": name, "tid": SERVER,
                "grid": [4096, 1, 1], "workgroup": [256, 1, 1], "lds_bytes": 0, "scratch_bytes": 0,
                "submit_ns": time, "start_ns": start, "end_ns": end, "timing": "timed",
            });
            let submit = json!({"queue": 1, "first_index": index, "packets": 1, "tid": SERVER, "submit_ns": time, "signal": 0x7f40});
            let wait = json!({
                "tid": SERVER, "function": "hsa_signal_wait_scacquire", "start_ns": time + 4_000, "end_ns": end + 2_000,
                "arguments": [0x7f40, 2, 1, u64::MAX, 0], "result": 0,
            });
            self.add(time, SERVER, "submit", submit);
            self.add(end, SERVER, "dispatch", dispatch);
            self.add(end + 2_000, SERVER, "call", wait);
            time = end + 20_000;
        }
        let barrier = json!({"queue": 2, "index": second, "submit_ns": time, "any": false, "waits_for": [0x7f40]});
        self.add(time, SERVER, "barrier", barrier);
        let copy = json!({"direction": "host_to_device", "bytes": MIB, "destination_gpu": 0, "tid": SERVER, "submit_ns": time - 300_000, "start_ns": time - 290_000, "end_ns": time - 200_000});
        self.add(time, SERVER, "copy", copy);
        let histogram = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10, 0, 0, 5, 5];
        let waits = json!({"function": "hsa_signal_wait_scacquire", "count": 20, "timed": 20, "timed_ns": 900_000, "histogram": histogram});
        self.add(now, SERVER, "call_counts", waits);
        let stores =
            json!({"function": "hsa_signal_store_screlease", "count": 20, "estimated": true});
        self.add(now, SERVER, "call_counts", stores);
        let queue = json!({"id": 1, "gpu": 0, "read_index": second * 20, "write_index": second * 20, "new_packets": 20});
        self.add(now, SERVER, "queues", json!({"queues": [queue]}));
        self.add(now, SERVER, "threads", json!({"cpu": 0.98}));
        self.add(now, SERVER, "overhead", json!({"added_ns": 2_000_000}));
        self.add(
            now,
            SERVER,
            "gpu_use",
            json!({"uses": [{"gpu": 0, "vram_bytes": 15_000 * MIB, "evicted_ms": 0}]}),
        );
    }
}

/// In place of the model's, so that rewording a finding changes no picture.
fn plant_findings(snapshot: &mut Snapshot) {
    snapshot.findings.clear();
    for process in &mut snapshot.processes {
        let (kind, text) = match (process.pid, process.identity.rank) {
            (SERVER, _) => (
                FindingKind::LaunchBound,
                "It is launch-bound: its GPU is busy 0.1% of the time.",
            ),
            (LEAKER, _) => (
                FindingKind::Leak,
                "Memory is growing by 3.8 GiB a minute, in allocations of 64.0 MiB.",
            ),
            (CRASHED, _) => (
                FindingKind::Fault,
                "A memory fault occurred on GPU 1 in kernel stencil.",
            ),
            (_, Some(5)) => (
                FindingKind::Straggler,
                "Rank 5 has not submitted: its queues are empty, while 7 peers are in a kernel.",
            ),
            _ => (
                FindingKind::Stalled,
                "A kernel is still running after at least 40.0 s in queue 1 on GPU 1.",
            ),
        };
        process.findings = vec![Finding {
            line: None,
            past: false,
            kind,
            text: text.to_owned(),
        }];
    }
}

pub fn snapshot() -> Arc<Snapshot> {
    static FOLDED: LazyLock<Arc<Snapshot>> = LazyLock::new(|| {
        let mut script = Script::default();
        script.opening();
        (1..=SECONDS).for_each(|second| script.second(second));
        let mut model = Model::default();
        script.0.into_iter().for_each(|event| model.fold(event));
        let mut snapshot = model.snapshot();
        plant_findings(&mut snapshot);
        Arc::new(snapshot)
    });
    FOLDED.clone()
}
