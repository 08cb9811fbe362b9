//! What the driver's files and events say, whatever state they are in.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::*;

/// A machine, an idle process on it with `queues` queues, and hsatop on that.
fn idle(queues: u32) -> (Machine, Process, Process) {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    app.step(&format!("open queues={queues}"));
    let mut hsatop = watch(&machine, &[app.pid()]);
    hsatop.process_until(app.pid(), "its account", |process| {
        process["driver"][0]["compute_queues"] == queues + 1
    });
    (machine, app, hsatop)
}

#[test]
fn a_busy_device_beside_empty_queues_comes_with_a_hint() {
    let (machine, _app, mut hsatop) = idle(4);
    machine.set_file(machine.device_file(0, "gpu_busy_percent"), "100\n");
    let (text, frame) = await_machine_finding(&mut hsatop, "busy-elsewhere");
    assert_says(&text, &["100% busy", "4 queues"]);
    assert_eq!(frame["gpus"][0]["busy_percent"], 100);
    assert_eq!(frame["processes"][0]["rates"]["packets_per_second"], 0.0);
}

#[test]
fn nine_compute_queues_on_eight_slots_are_oversubscribed_and_copy_queues_do_not_count() {
    let machine = Machine::new(Rocm::V7, &["gfx1030"]);
    let start = |_| {
        let mut app = machine.start("symptoms");
        // With the runtime's own, three.
        app.step("open queues=2");
        app.step("pipeline n=1");
        app
    };
    let apps: Vec<_> = (0..3).map(start).collect();
    let pids: Vec<_> = apps.iter().map(Process::pid).collect();
    machine.refresh();
    let (text, frame) = await_machine_finding(&mut watch(&machine, &pids), "oversubscribed");
    assert_says(&text, &["9 compute queues for 8"]);
    for process in items(&frame["processes"]) {
        assert_says(&text, &[&format!("3 of process {}", process["pid"])]);
        assert!(number(&process["driver"][0]["sdma_queues"]) >= 1);
    }
    stays_calm(&mut watch(&machine, &pids[..2]), 0.5);
}

#[test]
fn a_process_that_sees_only_the_last_gpu_is_listed_on_it() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"; 4]);
        let mut app = machine
            .workload("symptoms")
            .gpu_options("only-gpu=3")
            .ready();
        app.step("run");
        app.step("allocate mib=64");
        let process =
            watch(&machine, &[app.pid()]).process_until(app.pid(), "its memory", |process| {
                process["driver"][0]["vram_bytes"].as_u64() >= Some(64 * MIB)
                    && !own_queues(process).is_empty()
            });
        assert_eq!(process["gpus"], e2e::json!([3]));
        assert_eq!(
            (
                &process["driver"][0]["gpu"],
                &own_queues(&process)[0]["gpu"]
            ),
            (&3.into(), &3.into())
        );
    }
}

#[test]
fn missing_and_impossible_figures_are_unknown_and_gtt_is_shown() {
    let (machine, app, mut hsatop) = idle(1);
    let (pid, id) = (app.pid(), machine.gpus[0].id());
    machine.remove_file(machine.kfd_file(&format!("proc/{pid}/stats_{id}/cu_occupancy")));
    machine.set_file(
        machine.kfd_file(&format!("proc/{pid}/vram_{id}")),
        format!("{}\n", -4096_i64 as u64),
    );
    machine.set_file(
        machine.device_file(0, "mem_info_vram_used"),
        format!("{}\n", -8192_i64 as u64),
    );
    machine.set_file(machine.device_file(0, "gpu_busy_percent"), "65535\n");
    machine.remove_file(machine.sensor_file(0, "power1_average"));
    machine.set_file(
        machine.device_file(0, "mem_info_gtt_used"),
        format!("{}\n", 30_720 * MIB),
    );
    hsatop.json_until("the GTT", |frame| {
        frame["gpus"][0]["gtt_used_bytes"] == 30_720 * MIB
    });
    let changed_ns = e2e::now_ns();
    let frame = hsatop.json_until("a whole reading since", |frame| {
        number(&frame["time_ns"]) > changed_ns + 600_000_000
    });
    for name in [
        "vram_used_bytes",
        "vram_unowned_bytes",
        "busy_percent",
        "power_watts",
    ] {
        assert_eq!(frame["gpus"][0].get(name), Some(&Value::Null), "{name}");
    }
    let account = &frame["processes"][0]["driver"][0];
    assert!(
        account["vram_bytes"].is_null()
            && account["cu_occupancy"].is_null()
            && account["compute_queues"] == 2
    );
    let text = machine
        .hsatop(["--batch", "-n", "1", "-p", &app.pid_text()])
        .run()
        .success()
        .stdout;
    assert!(text.contains("30/64G") && !text.contains("16E"), "{text}");
}

#[test]
fn the_sensors_of_a_suspended_gpu_are_not_opened() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    app.step("allocate mib=64");
    machine.set_file(
        machine.device_file(0, "power/runtime_status"),
        "suspended\n",
    );
    // Opening one of these would block for good, and no reading would ever arrive.
    for sensor in [
        machine.sensor_file(0, "temp2_input"),
        machine.sensor_file(0, "freq1_input"),
        machine.device_file(0, "gpu_metrics"),
    ] {
        let path = machine.root().join("sys").join(sensor);
        std::fs::remove_file(&path).ok();
        std::process::Command::new("mkfifo")
            .arg(path)
            .run()
            .success();
    }
    let mut hsatop = watch(&machine, &[app.pid()]);
    let frame = hsatop.json_until("a reading", |frame| frame["gpus"][0]["suspended"] == true);
    assert!(
        frame["gpus"][0]["temperature_celsius"].is_null()
            && frame["gpus"][0]["vram_total_bytes"].is_u64()
    );
    let vram = |process: &Value| process["driver"][0]["vram_bytes"].as_u64();
    hsatop.process_until(app.pid(), "its memory", |it| vram(it) >= Some(64 * MIB));

    machine.set_file(machine.device_file(0, "power/runtime_status"), "active\n");
    let frame = hsatop.json_until("a notice", |frame| {
        frame["notices"].to_string().contains("stopped answering")
    });
    assert!(frame["gpus"][0]["vram_total_bytes"].is_null());
    let process = &frame["processes"][0];
    assert_eq!(
        (&process["driver"][0]["gpu"], vram(process)),
        (&0.into(), None)
    );
    hsatop.interrupt().success();
}

#[test]
fn a_forked_worker_does_not_hold_its_parents_gpu_memory() {
    e2e::isolated(|| {
        let machine = one_gpu(Rocm::V7);
        let mut parent = machine.start("forker");
        parent.step("init");
        let child = e2e::number(&parent.step("child")["child"]) as u32;
        // Linux describes the open file, and so says the same through each process that has it.
        let fdinfo = machine.root().join("fdinfo");
        std::fs::create_dir(&fdinfo).unwrap();
        for fd in std::fs::read_dir(format!("/proc/{child}/fd")).unwrap() {
            let text = "pasid:\t32771\ndrm-resident-vram:\t60 GiB\ndrm-resident-gtt:\t1 GiB\n";
            std::fs::write(fdinfo.join(fd.unwrap().file_name()), text).unwrap();
        }
        for pid in [parent.pid(), child] {
            let mut mount = std::process::Command::new("mount");
            mount
                .arg("--bind")
                .arg(&fdinfo)
                .arg(format!("/proc/{pid}/fdinfo"));
            mount.run().success();
        }
        let mut hsatop = watch(&machine, &[parent.pid()]);
        hsatop.process_until(child, "its rates", |it| it["rates"]["cpu"].is_number());
        hsatop.process_until(parent.pid(), "its GTT", |it| {
            it["driver"][0]["gtt_bytes"] == 1024 * MIB
        });
        let worker = hsatop.process_until(child, "the worker", |_| true);
        assert!(worker["memory"]["driver_bytes"].is_null(), "{worker}");
    });
}

#[test]
fn throttling_by_heat_is_an_alarm_and_by_power_is_not() {
    let (machine, _app, mut hsatop) = idle(1);
    machine.set_file(machine.device_file(0, "gpu_busy_percent"), "80\n");
    let throttle = |status: u64| {
        let mut table = [120, 0, 1, 3].to_vec();
        table.resize(112, 0xff);
        table.extend(status.to_le_bytes());
        machine.set_file(machine.device_file(0, "gpu_metrics"), table);
    };
    throttle(1);
    assert_calm(&await_machine_finding(&mut hsatop, "power-limited").1);
    machine.set_file(machine.sensor_file(0, "temp2_input"), "104000\n");
    throttle(1 << 34);
    assert_says(
        &await_machine_finding(&mut hsatop, "throttled").0,
        &["temperature", "104 °C"],
    );
}

#[test]
fn evictions_faults_and_resets_go_to_their_process_and_gpu() {
    let (machine, app, mut hsatop) = idle(1);
    machine.evict(app.pid(), 0, Duration::from_millis(600));
    let (text, process) = await_finding(&mut hsatop, app.pid(), "evicted");
    assert_says(&text, &["600 ms since it began"]);
    assert_eq!(process["driver_events"]["queue_eviction"]["count"], 1);

    machine.emit_smi(0, &format!("1 {:x}:insight", app.pid()));
    assert_says(
        &await_finding(&mut hsatop, app.pid(), "fault").0,
        &["1 GPU memory fault"],
    );
    machine.emit_smi(0, "3 1 HWS hang");
    machine.emit_smi(0, "4 1 HWS hang");
    assert_says(
        &await_machine_finding(&mut hsatop, "reset").0,
        &["GPU 0 was reset", "1 reset"],
    );
}

#[test]
fn a_fault_that_names_the_thread_that_opened_the_gpu_goes_to_its_process() {
    let (machine, app, mut hsatop) = idle(1);
    let threads = std::fs::read_dir(format!("/proc/{}/task", app.pid())).unwrap();
    let mut threads = threads.filter_map(|it| it.ok()?.file_name().to_str()?.parse::<u32>().ok());
    let thread = threads.find(|&thread| thread != app.pid()).unwrap();
    machine.emit_smi(0, &format!("1 {thread:x}:worker"));
    await_finding(&mut hsatop, app.pid(), "fault");
}

#[test]
fn every_kind_of_copy_queue_is_counted() {
    let (machine, app, mut hsatop) = idle(1);
    let id = machine.gpus[0].id().to_string();
    // Queues over xGMI have been 4, and are now 3.
    for kind in ["3", "4", "5"] {
        let file = |name| machine.kfd_file(&format!("proc/{}/queues/90{kind}/{name}", app.pid()));
        machine.set_file(file("gpuid"), id.clone());
        machine.set_file(file("type"), kind);
    }
    hsatop.process_until(app.pid(), "the copy queues", |process| {
        let account = &process["driver"][0];
        account["compute_queues"] == 2
            && account["sdma_queues"] == machine.queue_count(app.pid()) + 1
    });
}

#[test]
fn a_partitioned_card_and_an_unknown_table_of_metrics_are_explained() {
    let machine = one_gpu(Rocm::V7);
    let app = machine.start("symptoms");
    machine.set_file(machine.device_file(0, "current_compute_partition"), "CPX\n");
    machine.set_file(machine.device_file(0, "gpu_metrics"), [4, 0, 1, 77]);
    let frame = watch(&machine, &[app.pid()]).json_until("a reading", |frame| {
        frame["gpus"][0]["vram_used_bytes"].is_u64()
    });
    let gpu = &frame["gpus"][0];
    assert!(gpu["vram_unowned_bytes"].is_null() && gpu["throttled"].is_null());
    assert_says(
        &frame["notices"].to_string(),
        &["whole card", "revision 1.77"],
    );
}

#[test]
fn a_memory_fault_is_reported_with_its_address() {
    for rocm in Rocm::ALL {
        let machine = one_gpu(rocm);
        let mut app = machine.start("driver_features");
        let mut hsatop = watch(&machine, &[app.pid()]);
        app.send("fault address=0x1234000");
        hsatop.process_until(app.pid(), "the address", |process| {
            finding(process, "fault")
                .is_some_and(|text| text.contains("memory fault") && text.contains("0x1234000"))
        });
    }
}

#[test]
fn without_root_the_drivers_figures_show_and_so_does_what_sudo_would_add() {
    e2e::isolated(|| {
        let machine = one_gpu(Rocm::V7);
        let (mut theirs, mut mine) = (
            machine.start("symptoms"),
            machine.workload("hsa_basic").unprivileged().ready(),
        );
        theirs.step("allocate mib=64");
        mine.step("hang wait=0");
        let mut hsatop = machine.hsatop(QUICK).unprivileged().start();
        let process = hsatop.process_until(theirs.pid(), "its memory", |process| {
            process["memory"]["driver_bytes"].as_u64() >= Some(64 * MIB)
                && process["notices"].to_string().contains("sudo")
        });
        assert!(process["packets"].is_null() && process["rates"]["busy"].is_null());
        assert_says(
            &await_finding(&mut hsatop, mine.pid(), "stalled").0,
            &["gemm"],
        );
    });
}

/// A process that is the first in its container, and its pid on the host.
fn contained(machine: &Machine) -> (Process, u32) {
    let mut app = machine
        .workload("symptoms")
        .under(&["unshare", "--pid", "--mount-proc", "--kill-child"])
        .ready();
    app.step("run");
    (app, machine.pids().pop().expect("it has opened the driver"))
}

#[test]
fn an_eviction_goes_to_its_container_whichever_pid_the_driver_gives() {
    let machine = one_gpu(Rocm::V7);
    let evictions = |process: &Value| process["driver_events"]["queue_eviction"]["count"].clone();
    let has_account = |process: &Value| process["driver"][0]["evicted_ms"].is_u64();
    let (_first, first) = contained(&machine);
    let mut hsatop = watch(&machine, &[first]);
    hsatop.process_until(first, "its account", has_account);
    machine.evict(first, 0, Duration::from_millis(20));
    hsatop.process_until(first, "one by its own pid", |it| evictions(it) == 1);
    machine.emit_smi(0, &format!("9 1 -{first} {:x} 2", machine.gpus[0].id()));
    hsatop.process_until(first, "one by the host's pid", |it| evictions(it) == 2);

    // Both are pid 1.
    let (_second, second) = contained(&machine);
    let mut hsatop = watch(&machine, &[first, second]);
    hsatop.process_until(second, "its account", has_account);
    machine.evict(second, 0, Duration::from_millis(20));
    hsatop.process_until(second, "its eviction", |it| evictions(it) == 1);
    let bystander = hsatop.process_until(first, "the other", |_| true);
    assert_eq!(evictions(&bystander), Value::Null);
}

#[test]
fn an_apus_memory_is_counted_once_against_its_gtt() {
    let machine = Machine::new(Rocm::V7, &["gfx1151", "gfx1100"]);
    let mut app = machine.start("symptoms");
    app.step("allocate mib=1024");
    let desktop = 2048 * MIB;
    let owned = machine.status(app.pid(), |it| it.gpus[0].vram_bytes.load(Relaxed));
    let used = machine.device_file(0, "mem_info_gtt_used");
    machine.set_file(used, format!("{}\n", owned + desktop));
    let frame = watch(&machine, &[app.pid()]).json_until("its memory", |frame| {
        frame["processes"][0]["memory"]["driver_bytes"] == owned
    });
    let figures = |gpu: &Value| {
        ["vram_total_bytes", "vram_unowned_bytes", "gtt_total_bytes"].map(|it| gpu[it].as_u64())
    };
    let [apu, card] = [0, 1].map(|index| &frame["gpus"][index]);
    assert_eq!(apu["vram_used_bytes"], owned + desktop);
    assert_eq!(figures(apu), [Some(32 << 30), Some(desktop), None]);
    assert_eq!(figures(card), [Some(24 << 30), Some(0), Some(64 << 30)]);
}

#[test]
fn each_partition_has_its_own_load_and_clock() {
    let machine = Machine::new(Rocm::V7, &["gfx942"; 2]);
    let app = machine.start("symptoms");
    // The second GPU becomes a function of the first one's card, with none of the card's files.
    let properties = machine.kfd_file("topology/nodes/2/properties");
    let text = std::fs::read_to_string(machine.root().join("sys").join(&properties)).unwrap();
    machine.set_file(
        properties,
        text.replace("location_id 2816", "location_id 769"),
    );
    machine.remove_file(machine.device_file(1, "gpu_busy_percent"));
    machine.set_file(machine.device_file(0, "current_compute_partition"), "QPX\n");
    machine.set_file(machine.device_file(0, "gpu_busy_percent"), "45\n");
    for (gpu, busy, mhz) in [(0, [0_u32, 0], 132_u16), (1, [100, 80], 2100)] {
        let mut table = [0xff; 488];
        table[..4].copy_from_slice(&[232, 1, 1, 0]);
        table[4..8].copy_from_slice(&[mhz.to_le_bytes(); 2].concat());
        table[48..56].copy_from_slice(&busy.map(u32::to_le_bytes).concat());
        machine.set_file(machine.device_file(gpu, "xcp/xcp_metrics"), table);
    }
    let frame = watch(&machine, &[app.pid()]).json_until("a reading", |frame| {
        frame["gpus"][1]["busy_percent"].is_u64()
    });
    let figures = |gpu: &Value| ["busy_percent", "shader_clock_mhz"].map(|it| number(&gpu[it]));
    let figures: Vec<_> = items(&frame["gpus"]).iter().map(figures).collect();
    assert_eq!(figures, [[0, 132], [90, 2100]]);
    assert_says(
        &frame["notices"].to_string(),
        &["memory, power and temperature"],
    );
}

#[test]
fn an_eviction_that_does_not_end_is_named_while_it_lasts() {
    let (machine, mut app, mut hsatop) = idle(1);
    machine.status(app.pid(), |it| it.gpus[0].is_evicted.store(true, Relaxed));
    machine.emit_smi(
        0,
        &format!("9 1 -{} {:x} 2", app.pid(), machine.gpus[0].id()),
    );
    let pid = app.pid();
    app.send("run");
    let (text, _) = await_finding(&mut hsatop, pid, "evicted");
    assert_says(&text, &["has kept its queues evicted", "does not run"]);

    machine.status(pid, |it| it.gpus[0].is_evicted.store(false, Relaxed));
    hsatop.process_until(pid, "no alarm", |it| finding(it, "evicted").is_none());
}
