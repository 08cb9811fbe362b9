//! `hsatop counters`.

use std::fs;

use e2e::{Launch, Machine, Rocm, Value, json};

use crate::Measured;

const INSTALLED: &str = "
rocprofiler-sdk:
  counters:
    - name: Wavefronts
      description: 'Unit: waves'
      definitions: [{architectures: [gfx90a], expression: 'reduce(SQ_WAVES,sum)'}]
";

fn named<'a>(listing: &'a Value, name: &str) -> Vec<&'a Value> {
    let counters = listing["counters"].as_array().into_iter().flatten();
    counters.filter(|counter| counter["name"] == name).collect()
}

#[test]
fn it_lists_what_this_gpu_offers_with_units_and_formulas() {
    let machine = Machine::new(Rocm::V7, &["gfx1100"]);
    let listing = machine.hsatop(["counters", "--json"]).run().json();
    assert_eq!(named(&listing, "TCC_HIT").len(), 0);
    assert_eq!(named(&listing, "GL2C_HIT")[0]["event"], 42);
    let rate = named(&listing, "l2_hit_pct")[0];
    assert_eq!(
        json!([rate["unit"], rate["formula"]]),
        json!(["%", "100*GL2C_HIT/(GL2C_HIT+GL2C_MISS)"])
    );

    let found = machine
        .hsatop(["counters", "l2", "HIT"])
        .run()
        .success()
        .stdout;
    assert!(
        found.contains("= 100*GL2C_HIT/") && !found.contains("SQ_WAVES"),
        "{found}"
    );
    let missed = machine.hsatop(["counters", "ocupancy_pct"]).run();
    assert_eq!(missed.code(), Some(1));
    assert!(
        missed.stderr.contains("did you mean `occupancy_pct`?"),
        "{}",
        missed.stderr
    );
}

#[test]
fn without_a_gpu_it_lists_every_family_or_the_model_asked_for() {
    let list = |options: &[&str]| {
        e2e::hsatop(["counters", "--json", "--sysfs-root", "/nowhere"])
            .args(options)
            .run()
    };
    assert_eq!(named(&list(&[]).json(), "TCC_HIT").len(), 3);
    assert_eq!(
        named(&list(&["--gfx", "GFX902"]).json(), "TCC_HIT")[0]["event"],
        20
    );
    assert!(
        list(&["--gfx", "gfx803"])
            .stderr
            .contains("no counters are known for `gfx803`")
    );
}

#[test]
fn the_definitions_installed_with_a_targets_runtime_are_listed_and_collected() {
    let machine = crate::machine(&["gfx90a"]);
    let directory = machine.root().join("share/rocprofiler-sdk");
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("counter_defs.yaml"), INSTALLED).unwrap();
    let mut app = crate::running(&machine, "hip_basic");
    for listing in [
        machine
            .hsatop(["counters", "--json", "-p", &app.pid_text()])
            .run()
            .json(),
        machine
            .hsatop(["counters", "--json"])
            .env("ROCM_PATH", machine.root())
            .run()
            .json(),
    ] {
        assert_eq!(named(&listing, "Wavefronts")[0]["unit"], "waves");
    }
    let recorder = crate::record(&machine, &app, "--counters wavefronts");
    app.step("single n=3 kernel=0");
    assert_eq!(
        recorder.stop().kernel("scale")["counters"]["Wavefronts"],
        3.0
    );
}

#[test]
fn a_broken_installed_file_is_left_out_and_a_broken_own_one_is_an_error() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let file = machine.file("counter_defs.yaml");
    fs::write(&file, INSTALLED.replace("'}]", "")).unwrap();
    let listed = machine
        .hsatop(["counters"])
        .env("ROCPROFILER_METRICS_PATH", machine.file(""))
        .run()
        .success();
    assert!(
        listed.stderr.contains("counter_defs.yaml is left out")
            && listed.stdout.contains("SQ_WAVES")
    );
    let refused = machine.hsatop(["counters", "--counter-defs", &file]).run();
    assert_eq!(refused.code(), Some(1));
    assert!(
        refused.stderr.contains(&file) && refused.stderr.contains("line 6"),
        "{}",
        refused.stderr
    );
}
