//! `hsatop agents`.

use super::*;

#[test]
fn agents_match_the_gpus_of_the_driver_on_every_runtime_runtimes() {
    for (rocm, second, family) in [
        (Rocm::V5, "gfx1030", "RDNA 2"),
        (Rocm::V7, "gfx942", "CDNA 3"),
    ] {
        let machine = Machine::new(rocm, &["gfx90a", second]);
        let listing = machine.hsatop(["agents", "--json"]).run().json();
        let [cpu, gpus @ ..] = items(&listing["agents"]) else {
            panic!("{listing}")
        };
        assert_eq!(
            (&listing["source"], &cpu["kind"], gpus.len()),
            (&"runtime".into(), &"cpu".into(), 2)
        );
        for (agent, gpu) in gpus.iter().zip(&machine.gpus) {
            assert_eq!(
                (&agent["index"], &agent["gfx"]),
                (&gpu.index.into(), &gpu.model.gfx.into())
            );
            let sizes =
                ["compute_units", "shader_engines", "xccs"].map(|name| number(&agent[name]) as u32);
            assert_eq!(
                sizes,
                [
                    gpu.model.compute_units,
                    gpu.model.shader_engines,
                    gpu.model.xccs
                ]
            );
            assert_eq!(
                agent["wave_size"],
                if gpu.model.is_rdna() { 32 } else { 64 }
            );
            assert_eq!(
                (&agent["min_queue_packets"], &agent["pools"][0]["bytes"]),
                (&64.into(), &gpu.model.vram_bytes.into())
            );
        }
        let text = machine.hsatop(["agents"]).run().success().stdout;
        assert_says(&text, &["GPU 1", second, family, "coarse-grained"]);
    }
}

#[test]
fn agents_need_only_one_of_the_runtime_and_the_drivers_files() {
    let machine = Machine::new(Rocm::V7, &["gfx90a", "gfx1100"]);
    let nowhere = machine.file("");
    let of_runtime = machine
        .hsatop(["agents", "--json", "--sysfs-root", &nowhere])
        .run()
        .json();
    std::fs::remove_file(machine.runtime()).unwrap();
    let without_runtime =
        |root: &str| e2e::hsatop(["agents", "--json", "--sysfs-root", root]).run();
    let of_driver = without_runtime(&machine.root().join("sys").display().to_string()).json();
    assert_eq!(of_driver["source"], "driver");
    for name in [
        "index",
        "gfx",
        "family",
        "pci_address",
        "compute_units",
        "shader_engines",
        "arrays_per_engine",
        "max_waves_per_cu",
    ] {
        assert!(!of_driver["agents"][2][name].is_null(), "{name}");
        assert_eq!(
            of_driver["agents"][2][name], of_runtime["agents"][2][name],
            "{name}"
        );
    }
    let neither = without_runtime(&nowhere);
    assert_eq!(neither.code(), Some(1));
    assert_says(&neither.stderr, &["no agent can be listed"]);
}
