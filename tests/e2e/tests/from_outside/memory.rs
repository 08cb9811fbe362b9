//! Leaks, and what only looks like one.

use super::*;

#[test]
fn of_several_churning_processes_only_those_that_go_on_keeping_things_leak() {
    let machine = one_gpu(Rocm::V7);
    let start = |train: &str| {
        let mut app = machine.start("symptoms");
        app.step("allocate mib=200");
        app.send(&format!("train every=50000000 {train}"));
        app
    };
    let litter = |keep| {
        let mut app = machine.start("symptoms");
        app.send(&format!("litter every=50000000 keep={keep}"));
        app
    };
    // The last two look like leaks for a while: a cache that fills, and a warm-up of 10 s.
    let apps = ["keep=0", "keep=-1", "keep=-1 cache=40", "keep=200"].map(start);
    let copiers = [0, 1].map(litter);
    let pids: Vec<_> = apps.iter().chain(&copiers).map(Process::pid).collect();
    let mut was_noted = false;
    let frame = watch(&machine, &pids).json_until("the leaks", |frame| {
        for healthy in [pids[0], pids[2], pids[3], pids[4]] {
            process_in(frame, healthy).into_iter().for_each(assert_calm);
        }
        let has = |place: usize, kind, words| {
            let findings =
                process_in(frame, pids[place]).map_or(&[][..], |it| items(&it["findings"]));
            (findings.iter()).any(|it| it["kind"] == kind && it["text"].to_string().contains(words))
        };
        was_noted |= has(1, "growing", "too briefly to rule out a warm-up");
        has(1, "leak", "Memory is")
            && has(5, "leak", "Host memory is")
            && has(5, "leak", "Signals are")
    });
    assert!(was_noted);
    let [steady, leaker] = [0, 1].map(|place| process_in(&frame, pids[place]).unwrap());
    assert_says(
        finding(leaker, "leak").unwrap(),
        &["allocations of 1.0 MiB", "keep_activation"],
    );
    let growth = |process: &Value| {
        process["memory"]["growth_bytes_per_minute"]
            .as_i64()
            .unwrap()
    };
    assert!(growth(leaker) > 5 * growth(steady).abs());
    let group = &leaker["memory"]["groups"][0];
    assert_eq!(group["each_bytes"], MIB);
    assert_says(&group["stack"].to_string(), &["keep_activation"]);
    assert!(
        number(&leaker["memory"]["untraced_bytes"]) >= 150 * MIB,
        "older memory stands apart"
    );
}

#[test]
fn reserved_mapped_and_driver_bytes_stand_apart() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    let mut hsatop = watch(&machine, &[app.pid()]);
    app.step("vmem_map");
    let mapped = hsatop.process_until(app.pid(), "the mapping", |process| {
        process["memory"]["mapped_bytes"] == 64 * MIB
    });
    assert_eq!(
        (&mapped["memory"]["reserved_bytes"], &mapped["live_bytes"]),
        (&(256 * MIB).into(), &(64 * MIB).into())
    );

    let vram = machine.kfd_file(&format!("proc/{}/vram_{}", app.pid(), machine.gpus[0].id()));
    machine.set_file(vram, (70 * MIB).to_string());
    app.step("vmem_release");
    let released = hsatop.process_until(app.pid(), "the gap", |process| {
        process["live_bytes"] == 0 && process["memory"]["driver_bytes"] == 70 * MIB
    });
    let figures = ["reserved_bytes", "mapped_bytes", "untraced_bytes"]
        .map(|name| number(&released["memory"][name]));
    assert_eq!(figures, [256 * MIB, 0, 70 * MIB]);
}

#[test]
fn memory_that_outlives_its_process_belongs_to_no_listed_one() {
    e2e::isolated(|| {
        let machine = one_gpu(Rocm::V7);
        let mut app = machine.start("symptoms");
        app.step("allocate mib=4096");
        machine.set_file(
            machine.device_file(0, "mem_info_vram_used"),
            (4096 * MIB).to_string(),
        );
        let mut hsatop = watch(&machine, &[]);
        hsatop.json_until("all to be owned", |frame| {
            frame["gpus"][0]["vram_unowned_bytes"] == 0
        });
        app.finish().success();
        let frame = hsatop.json_until("its end", |frame| {
            frame["gpus"][0]["vram_unowned_bytes"] == 4096 * MIB
        });
        assert_says(
            finding(&frame, "unowned-memory").unwrap(),
            &["4.0 GiB", "no listed process"],
        );
    });
}

#[test]
fn allocations_that_fail_are_reported_with_their_status() {
    for rocm in Rocm::ALL {
        let machine = one_gpu(rocm);
        let mut app = machine.start("symptoms");
        let mut hsatop = watch(&machine, &[app.pid()]);
        app.step("exhaust");
        let process = hsatop.process_until(app.pid(), "three failures", |process| {
            finding(process, "failing-calls").is_some_and(|text| text.contains("3 of 3 calls"))
        });
        assert_says(
            finding(&process, "failing-calls").unwrap(),
            &["hsa_amd_memory_pool_allocate", "HSA_STATUS_ERROR"],
        );
    }
}

#[test]
fn a_job_that_aborts_for_want_of_memory_is_told_who_held_it() {
    let machine = Machine::new(Rocm::V7, &["gfx1030"]);
    let (mut neighbour, mut app) = (machine.start("paces"), machine.start("paces"));
    neighbour.step("take gib=3");
    app.step("take gib=4");
    machine.refresh();
    let recorder = e2e::Recorder::start(&machine, &["-p", &app.pid_text()]);
    app.step("take gib=6");
    watch(&machine, &[app.pid()]).process_until(app.pid(), "its memory", |process| {
        process["memory"]["driver_bytes"].as_u64() >= Some(10 << 30)
    });
    // The recorder reads the driver's files every half second.
    std::thread::sleep(std::time::Duration::from_secs(2));
    app.send("take gib=9");
    let recording = recorder.wait();
    let verdict = &recording.snapshot()["verdict"];
    assert_says(
        verdict["text"].as_str().unwrap(),
        &[
            "ran out of GPU memory: it was refused 9.0 GiB on GPU 0",
            "while it held 10.",
            "GiB of 16.0 GiB",
            &format!("process {} (paces) held 3.", neighbour.pid()),
            "SIGABRT",
        ],
    );
    let refusal = &verdict["processes"][0]["out_of_memory"];
    assert_eq!(refusal["bytes"], 9_u64 << 30);
    assert_says(&refusal["stack"].to_string(), &["take"]);
}
