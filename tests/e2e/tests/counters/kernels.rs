//! Counters for each kernel. The simulator's figures are in `gpusim/src/pm4/events.rs`.

use std::fs;

use e2e::{Launch, Recording, Terminal, json, number};

use crate::{
    ANY_QUEUE, Measured, aqlprofile, install, machine, record, running, vendor_packets,
    without_aqlprofile,
};

const REDUCE: &str = "reduce(work)";

#[test]
fn hip_is_recognised_under_another_watchers_probes() {
    let machine = machine(&["gfx90a"]);
    let mut app = running(&machine, "hip_basic");
    let file = machine.file("calls.hsatop");
    let mut watcher = machine
        .hsatop([
            "record",
            "-o",
            &file,
            "--calls",
            "all",
            "-p",
            &app.pid_text(),
        ])
        .start();
    watcher.wait_for_stderr("recording");
    let recorder = record(&machine, &app, "--counters SQ_WAVES");
    app.step("single n=5 kernel=0");
    assert_eq!(recorder.stop().kernel("scale")["counters"]["SQ_WAVES"], 5.0);
}

#[test]
fn each_sample_keeps_its_coordinates() {
    let machine = machine(&["gfx1100"]);
    let mut app = running(&machine, "hip_basic");
    let recorder = record(&machine, &app, "--counters sq_waves");
    // The simulator deals waves out in order, so these fill one SE and one SA of the next.
    app.step("single n=1 kernel=0 blocks=12 block=32");
    let recording = recorder.stop();
    let samples = &recording.of_type("kernel_counters")[0]["samples"]["SQ_WAVES"];
    assert_eq!(
        samples["shape"],
        json!({"xcc": 1, "se": 6, "sa": 2, "wgp": 4, "instance": 1})
    );
    assert_eq!(
        samples["values"],
        json!([[1; 12], [0; 12], [0; 12], [0; 12]].concat())
    );
    let (report, dump) = (recording.text("report"), recording.text("dump"));
    assert!(
        report.contains("SQ_WAVES") && report.contains("4.00× se"),
        "{report}"
    );
    assert!(dump.contains("SQ_WAVES=12"), "{dump}");
}

#[test]
fn a_set_too_large_for_one_pass_rotates_and_tells_what_limits_each_kernel() {
    for gfx in ["gfx942", "gfx950", "gfx1100", "gfx1201"] {
        let machine = machine(&[gfx]);
        let mut app = running(&machine, "hip_basic");
        let recorder = record(&machine, &app, "--counters Limiter");
        for (kernel, block) in [256, 128, 64].into_iter().enumerate() {
            app.step(&format!(
                "single n=12 kernel={kernel} block={block} ns=64000"
            ));
        }
        let recording = recorder.stop();
        for (name, limit) in [
            (
                "scale",
                "Limited by arithmetic: the vector units are busy 90%",
            ),
            (REDUCE, "Limited by memory"),
            (
                "void blas::gemm<float, 128>(work)",
                "Limited by too few waves: 10%",
            ),
        ] {
            let details = &recording.kernel(name)["counter_details"];
            assert!(
                details["limit"].to_string().contains(limit),
                "{name} on {gfx}: {details}\n{}",
                recording.stderr
            );
            assert!(recording.text("report").contains(limit));
            let value = |name: &str| {
                details["values"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .find(|each| each["name"] == name)
                    .unwrap()
            };
            assert_eq!(
                [
                    &value("l2_hit_pct")["estimated"],
                    &value("waves")["estimated"]
                ],
                [true, false]
            );
        }
        assert_eq!(recording.kernel(REDUCE)["counters"]["l2_hit_pct"], 20.0);
    }
}

#[test]
fn a_ninth_sq_counter_on_gfx1201_goes_in_another_pass() {
    let machine = machine(&["gfx1201"]);
    let own: String = (1..=8)
        .map(|n| format!("<metric name=E{n} block=SQ event={}/>", 100 + n))
        .collect();
    let file = machine.file("own.xml");
    fs::write(
        &file,
        format!("<gfx12>{own}<metric name=twice expr=2*SQ_WAVES/></gfx12>"),
    )
    .unwrap();
    let mut app = running(&machine, "hip_basic");
    let recorder = record(
        &machine,
        &app,
        &format!("--counter-defs {file} --counters e1,e2,e3,e4,e5,e6,e7,e8,twice"),
    );
    app.step("single n=10 kernel=0 block=32");
    let recording = recorder.stop();
    assert_eq!(recording.kernel("scale")["counters"]["twice"], 20.0);
    assert_eq!(recording.of_type("kernel_counters")[0]["passes"], 2);
}

#[test]
fn two_kernels_that_wait_for_each_other_finish_and_are_marked_as_overlapped() {
    let machine = machine(&["gfx90a"]);
    let mut app = machine.start("hip_rendezvous");
    app.step("meet");
    let recorder = record(&machine, &app, "--counters GRBM_GUI_ACTIVE");
    assert_eq!(app.step("meet n=100")["arrivals"], 202);
    let recording = recorder.stop();
    assert_eq!(recording.process()["dispatches"], 200);
    let events = recording.of_type("kernel_counters");
    assert!(
        !events.is_empty() && events.iter().all(|event| event["overlapped"] == true),
        "{events:?}"
    );
    assert!(recording.text("report").contains("overlapped other work"));
}

#[test]
fn with_threads_and_graphs_every_unmarked_value_is_exact() {
    let machine = machine(&["gfx90a", "gfx90a"]);
    let mut app = running(&machine, "hip_basic");
    let recorder = record(&machine, &app, "--counters SQ_WAVES");
    for step in [
        "threads threads=6 n=100",
        "graph n=3 size=30",
        "single n=5 gpu=1",
        "copies",
        "fill",
    ] {
        app.step(&format!("{step} blocks=3"));
    }
    let recording = recorder.stop();
    assert!(
        !recording.stderr.contains("no counters"),
        "{}",
        recording.stderr
    );
    let mut events = recording.of_type("kernel_counters");
    events.retain(|event| {
        event["overlapped"] == false && !event["kernel"].to_string().contains("__amd_rocclr")
    });
    for event in &events {
        assert_eq!(
            event["counters"]["SQ_WAVES"],
            3.0 * number(&event["dispatches"]) as f64,
            "{event}"
        );
    }
    let dispatches: u64 = events.iter().map(|it| number(&it["dispatches"])).sum();
    assert!(dispatches >= 90, "{dispatches}");
    assert!(events.iter().any(|event| event["gpu"] == 1));
    app.finish().success();
}

#[test]
fn one_doorbell_for_several_kernels_gives_values_per_submit() {
    let machine = machine(&["gfx90a"]);
    let mut app = running(&machine, "hsa_basic");
    let recorder = record(&machine, &app, ANY_QUEUE);
    app.step("batch n=2 size=5 kernel=0");
    app.step("batch n=3 size=6");
    // This waits for the whole queue, and so for the last read.
    app.step("single n=0");
    let recording = recorder.stop();
    let scale = recording.kernel("scale");
    assert_eq!(
        json!([
            scale["counters"]["SQ_WAVES"],
            scale["counter_details"]["per_submit"]
        ]),
        json!([10.0, 10])
    );
    assert_eq!(recording.kernel(REDUCE)["counters"], json!({}));
    assert_eq!(
        recording.process()["submit_counters"]["values"][0]["value"],
        18.0
    );
    assert!(
        recording
            .of_type("kernel_counters")
            .iter()
            .all(|event| event["scope"] == "submit")
    );
    assert!(recording.text("report").contains("only per submit"));
}

#[test]
fn a_producer_that_reserves_by_compare_and_swap_is_measured() {
    let machine = machine(&["gfx90a"]);
    let mut app = running(&machine, "launch_styles");
    let recorder = record(&machine, &app, ANY_QUEUE);
    app.step("swapped n=20");
    let recording = recorder.stop();
    assert_eq!(recording.kernel("scale")["counters"]["SQ_WAVES"], 20.0);
}

#[test]
fn a_dispatch_by_clusters_is_not_taken_for_overlap() {
    let machine = machine(&["gfx950"]);
    let mut app = running(&machine, "launch_styles");
    let recorder = record(&machine, &app, ANY_QUEUE);
    app.step("clustered n=3");
    let recording = recorder.stop();
    let scale = recording.kernel("scale");
    let details = &scale["counter_details"];
    assert_eq!(
        json!([
            scale["counters"]["SQ_WAVES"],
            details["overlapped"],
            details["suspect"]
        ]),
        json!([3.0 * 60.0, 0, null])
    );
}

#[test]
fn only_aqlprofile_itself_reads_a_variable_that_the_job_could_be_setting() {
    let machine = machine(&["gfx1100"]);
    let mut app = running(&machine, "launch_styles");
    let recorder = record(&machine, &app, ANY_QUEUE);
    app.step("single n=3");
    assert_eq!(recorder.stop().kernel("scale")["counters"]["SQ_WAVES"], 6.0);
    let stderr = app.finish().success().stderr;
    let calls = stderr.lines().filter(|line| line.starts_with("getenv"));
    let calls = calls.filter(|call| !call.contains("libgpusim.so"));
    let names: Vec<_> = calls.filter_map(|call| call.split(' ').nth(1)).collect();
    assert_eq!(
        names,
        ["AQLPROFILE_READ_API", "ROCP_SPM_KFD_MODE"],
        "{stderr}"
    );
}

#[test]
fn a_full_queue_loses_measurements_and_never_merges_them() {
    let machine = machine(&["gfx90a"]);
    let mut app = machine
        .workload("hsa_basic")
        .gpu_options("early-fetch")
        .ready();
    app.step("single n=1 slots=64");
    let recorder = record(&machine, &app, ANY_QUEUE);
    app.step("single n=600 ns=200000 kernel=0");
    let recording = recorder.stop();
    let scale = recording.kernel("scale");
    let measured = number(&scale["counter_details"]["dispatches"]);
    assert_eq!(scale["counters"]["SQ_WAVES"], measured as f64);
    assert!(measured > 0 && scale["count"] == 600, "{scale}");
}

#[test]
fn only_the_kernels_in_the_capture_window_have_counters() {
    let machine = machine(&["gfx90a"]);
    let mut app = running(&machine, "hip_basic");
    let recorder = record(
        &machine,
        &app,
        "--counters SQ_WAVES --kernels reduce --skip 2 --count 3",
    );
    app.step("single n=30");
    app.finish().success();
    let recording = recorder.wait();
    let indices = |kind| {
        recording
            .of_type(kind)
            .iter()
            .map(|event| number(&event["index"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        indices("kernel_counters"),
        indices("dispatch"),
        "{}{}",
        recording.stderr,
        recording.text("dump")
    );
    assert_eq!(recording.kernel(REDUCE)["counters"]["SQ_WAVES"], 3.0);
}

#[test]
fn kernels_are_measured_after_an_exit_has_destroyed_aqlprofiles_state() {
    let machine = machine(&["gfx90a"]);
    let mut app = running(&machine, "hip_basic");
    // Handlers run last to first: aqlprofile's, the job's, and only then hsatop's.
    e2e::Recorder::attach(&machine, &app, &[]).stop();
    app.step("at_exit");
    let recorder = record(&machine, &app, "--counters SQ_WAVES");
    app.finish().success();
    let recording = recorder.wait();
    let kernel = recording.kernel(REDUCE);
    let measured = number(&kernel["counter_details"]["dispatches"]);
    assert!(measured > 1, "{kernel}");
    assert_eq!(kernel["counters"]["SQ_WAVES"], measured as f64);
}

#[test]
fn a_launched_command_has_counters_from_its_first_kernel_to_its_last() {
    let machine = machine(&["gfx90a"]);
    let library = install(&aqlprofile(), &machine.root().join("out"));
    let file = machine.file("run.hsatop");
    let mut command = machine.hsatop([
        "record",
        "-o",
        &file,
        "--attach",
        "--counters",
        "SQ_WAVES",
        "--aqlprofile",
    ]);
    command
        .in_root(machine.rocm.root().as_deref())
        .arg(library)
        .arg("--")
        .arg(machine.program("hip_basic"))
        .arg("single n=25 kernel=0 blocks=2");
    let recording = Recording::left_by(without_aqlprofile(&command).run(), file);
    assert_eq!(recording.kernel("scale")["counters"]["SQ_WAVES"], 50.0);
}

#[test]
fn packets_that_outlive_an_attach_still_run() {
    let machine = machine(&["gfx90a"]);
    let mut app = running(&machine, "hip_basic");
    let mut recorder = record(&machine, &app, "--counters limiter");
    app.send("single n=40 ns=40000000");
    e2e::wait_until("the first kernels", || machine.kernel_count(app.pid()) > 2);
    recorder.process.signal(libc::SIGKILL);
    recorder.process.wait();
    let recorder = record(&machine, &app, "--counters SQ_WAVES");
    assert_eq!(app.json()["dispatches"], 41);
    // The second capture waits for the packets of the first.
    let added = vendor_packets(&machine, app.pid());
    e2e::wait_until("the second capture", || {
        app.step("single n=1 kernel=1");
        vendor_packets(&machine, app.pid()) > added + 20
    });
    app.step("single n=5 kernel=0");
    assert_eq!(recorder.stop().kernel("scale")["counters"]["SQ_WAVES"], 5.0);
    app.finish().success();
}

#[test]
fn a_key_in_the_tui_tells_what_limits_a_running_kernel() {
    let machine = machine(&["gfx90a"]);
    let mut app = machine.start("hip_basic");
    app.send("single n=-1 kernel=1 block=128 ns=64000 every=5000000");
    e2e::wait_until("the first kernel", || machine.kernel_count(app.pid()) > 0);
    let terminal = Terminal::open(
        &machine.hsatop(["-p", &app.pid_text(), "-d", "0.2"]),
        120,
        40,
    );
    terminal.wait_for("hip_basic");
    terminal.press(&["C"]);
    terminal.wait_for("limiter");
    terminal.press(&["Enter"]);
    let screen = terminal.wait_for("Limited by memory");
    assert!(
        screen.contains("l2_hit_pct") && screen.contains("~20.0%"),
        "{screen}"
    );

    app.stop();
}
