//! The simulated driver, held against what the real runtimes make of it. No hsatop runs here.

use std::fs;
use std::process::Command;
use std::time::Duration;

use e2e::{Kind, Launch, Machine, Packet, Process, Rocm, Terminal, Value, number, wait_until};

fn on_every_runtime(options: &str, test: impl Fn(&Machine, &mut Process)) {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        test(
            &machine,
            &mut machine
                .workload("driver_features")
                .gpu_options(options)
                .ready(),
        );
    }
}

/// How far the runtime's start and end are from the log's.
fn errors_ns(reply: &Value, truth: &Packet) -> [i64; 2] {
    [
        ("gpu_start_ns", truth.start_ns),
        ("gpu_end_ns", truth.end_ns),
    ]
    .map(|(key, true_ns)| number(&reply[key]).wrapping_sub(true_ns) as i64)
}

#[test]
fn workloads_compute_correctly_and_every_kernel_is_logged() {
    let shared = [
        "single n=3000",
        "batch",
        "threads gpu=1",
        "copies",
        "copies bytes=1001",
    ];
    let workloads = [
        ("hsa_basic", &["threads shared=1 slots=64"][..]),
        ("hip_basic", &["graph n=2", "fill bytes=4099"]),
    ];
    for (rocm, options) in Rocm::ALL
        .into_iter()
        .zip(["early-fetch,early-read-index", ""])
    {
        let machine = Machine::new(rocm, &["gfx90a", "gfx1030"]);
        for (name, own) in workloads {
            let mut app = machine
                .workload(name)
                .gpu_options(options)
                .args(shared)
                .args(own)
                .start();
            let end = app.finish().json();
            let kernels = machine.kernels(app.pid());
            assert_eq!(end["dispatches"], kernels.len(), "{name} on {rocm:?}");
            assert_eq!(kernels.iter().filter(|kernel| kernel.gpu == 1).count(), 400);
            assert!(
                kernels
                    .iter()
                    .all(|kernel| kernel.end_ns - kernel.start_ns == 2000)
            );
            let symbols: Vec<_> = kernels[..3].iter().map(|kernel| &*kernel.symbol).collect();
            assert_eq!(
                symbols,
                ["scale", "_Z6reduce4work", "_ZN4blas4gemmIfLi128EEEv4work"]
            );
        }
    }
}

#[test]
fn every_family_runs_kernels_and_copies() {
    for gfx in ["gfx908", "gfx942", "gfx1100", "gfx1151", "gfx1201"] {
        let machine = Machine::new(Rocm::V7, &[gfx]);
        let end = machine
            .workload("hsa_basic")
            .args(["single", "copies"])
            .run()
            .json();
        assert_eq!(end["dispatches"], 100, "{gfx}");
    }
}

#[test]
fn rocminfo_lists_the_gpus() {
    let machine = Machine::new(Rocm::V5, &["gfx90a", "gfx1030"]);
    let listing = machine.command("rocminfo").run().success().stdout;
    assert!(
        listing.contains("amdhsa--gfx90a") && listing.contains("amdhsa--gfx1030"),
        "{listing}"
    );
}

#[test]
fn the_runtime_reads_the_logged_times() {
    on_every_runtime("", |machine, app| {
        let replies = [app.step("timed ns=123450"), app.step("timed_copy")];
        let packets = machine.packets(app.pid());
        for (reply, (kind, duration_ns)) in replies
            .iter()
            .zip([(Kind::Kernel, 123_450), (Kind::Sdma, 1_000_000)])
        {
            let truth = packets.iter().rfind(|packet| packet.kind == kind).unwrap();
            assert_eq!(truth.end_ns - truth.start_ns, duration_ns);
            assert!(
                errors_ns(reply, truth).iter().all(|error| error.abs() < 10),
                "{reply} {truth:?}"
            );
        }
    });
}

#[test]
fn stamps_can_be_skewed_swapped_and_lost() {
    on_every_runtime("skew=-200000,swap-stamps=2,zero-end=3", |machine, app| {
        let [skewed, swapped, lost] = [(); 3].map(|()| app.step("timed ns=5000"));
        let kernels = machine.kernels(app.pid());
        let near = |errors: [i64; 2], expected: [i64; 2]| {
            (0..2).all(|i| (errors[i] - expected[i]).abs() < 10)
        };
        assert!(
            near(errors_ns(&skewed, &kernels[0]), [-200_000, -200_000]),
            "{skewed}"
        );
        assert!(
            near(errors_ns(&swapped, &kernels[1]), [-195_000, -205_000]),
            "{swapped}"
        );
        assert!(
            errors_ns(&lost, &kernels[2])[1].unsigned_abs() > 1_000_000_000,
            "{lost}"
        );
    });
}

#[test]
fn scratch_and_scheduling_delay_a_start_but_stretch_no_kernel() {
    on_every_runtime("scratch-delay=5000000", |machine, app| {
        let mut waits_at_least = |step: &str, ns: u64| {
            let reply = app.step(step);
            let kernel = machine.kernels(app.pid()).pop().unwrap();
            assert!(
                kernel.start_ns >= number(&reply["submit_ns"]) + ns,
                "{step}"
            );
            assert_eq!(kernel.end_ns - kernel.start_ns, 5000);
        };
        // The runtime keeps the first for the queue, and lends the second for one dispatch.
        for step in [
            "timed scratch=64",
            "timed scratch=16384",
            "timed scratch=16384",
        ] {
            waits_at_least(step, 5_000_000);
        }
        machine.set_delay(machine.pids()[0], Duration::from_millis(20));
        waits_at_least("timed", 20_000_000);
    });
}

#[test]
fn queue_errors_reach_the_applications_callback() {
    for (step, status) in [
        ("bad_packet type=77", 0x1009),
        ("bad_packet scratch=163856", 0x1008),
    ] {
        on_every_runtime("", |_, app| assert_eq!(app.step(step)["status"], status));
    }
}

#[test]
fn a_page_fault_aborts_the_process() {
    on_every_runtime("", |_, app| {
        app.send("fault address=0x123456789");
        let end = app.wait();
        assert_eq!(end.signal(), Some(libc::SIGABRT));
        assert!(
            end.stderr.contains("Memory access fault by GPU node-1")
                && end.stderr.contains("0x123456000"),
            "{end:?}"
        );
    });
}

#[test]
fn a_reset_is_a_hardware_exception() {
    let machine = Machine::new(Rocm::V7, &["gfx90a", "gfx90a"]);
    let mut app = machine.start("driver_features");
    machine.reset_gpu(1);
    let end = app.wait();
    assert!(end.stderr.contains("HW Exception by GPU node-2"), "{end:?}");
}

#[test]
fn kernels_without_the_barrier_bit_overlap() {
    on_every_runtime("", |machine, app| {
        app.step("overlap");
        let mut kernels = machine.kernels(app.pid());
        kernels.sort_by_key(|kernel| kernel.index);
        assert!(
            kernels[0].start_ns < kernels[1].start_ns && kernels[1].start_ns < kernels[0].end_ns
        );
    });
}

#[test]
fn a_running_kernel_keeps_its_slot_unless_asked() {
    for (options, step, read_index) in [
        ("", "hold", 0),
        ("early-fetch,early-read-index", "hold ring=0", 1),
    ] {
        on_every_runtime(options, |_, app| {
            app.step(step);
            wait_until("the read index", || {
                app.step("indices")["read"] == read_index
            });
        });
    }
}

#[test]
fn ipc_signals_and_virtual_memory_work() {
    on_every_runtime("", |machine, app| {
        assert_eq!(app.step("ipc_signal")["value"], 0);
        if machine.rocm == Rocm::V7 {
            assert_eq!(app.step("vmem")["sum"], 7);
        }
    });
}

#[test]
fn the_drivers_files_follow_a_process_and_its_log_outlives_it() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"; 4]);
        let mut app = machine
            .workload("hsa_basic")
            .gpu_options("only-gpu=3")
            .ready();
        app.step("single n=5000");
        machine.refresh();
        let files = machine
            .root()
            .join(format!("sys/class/kfd/kfd/proc/{}", app.pid()));
        let has_vram_file = machine
            .gpus
            .iter()
            .map(|gpu| files.join(format!("vram_{}", gpu.id())).exists());
        assert_eq!(
            has_vram_file.collect::<Vec<_>>(),
            [false, false, false, true]
        );
        let id = machine.gpus[3].id();
        assert_eq!(
            fs::read_to_string(files.join("queues/0/gpuid")).unwrap(),
            id.to_string()
        );
        let maps = fs::read_to_string(format!("/proc/{}/maps", app.pid())).unwrap();
        let offset = format!(" {:x} ", u64::from(id) << 46);
        assert!(
            maps.lines()
                .any(|line| line.contains(&offset) && line.ends_with(" /dev/kfd")),
            "{maps}"
        );

        app.signal(libc::SIGKILL);
        app.wait();
        assert_eq!(machine.kernels(app.pid()).len(), 5000);
        assert!(!files.exists());
    }
}

#[test]
fn a_workload_runs_unprivileged_in_a_terminal_in_a_namespace() {
    e2e::isolated(|| {
        let machine = Machine::new(Rocm::V7, &["gfx90a", "gfx90a"]);
        let terminal = Terminal::open(&machine.workload("hsa_basic").unprivileged(), 200, 24);
        terminal.wait_for("ready");
        terminal.type_text("single n=7 gpu=1");
        terminal.press(&["Enter", "C-d"]);
        assert_eq!(terminal.wait_for_exit(), 0);
        assert_eq!(machine.kernel_count(machine.pids()[0]), 7);
        assert_eq!(Command::new("cat").arg("/proc/1/comm").run().stdout, "sh\n");
    });
}
