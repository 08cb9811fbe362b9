//! A process that maps the runtime as data, to copy it, never sees a breakpoint.

use super::*;

fn mapper(machine: &Machine) -> Process {
    let mut mapper = machine.workload("mapper");
    mapper.env("LIBRARY", machine.runtime()).ready()
}

#[track_caller]
fn assert_intact(comparison: &Value) {
    assert!(number(&comparison["bytes"]) > 1 << 20);
    assert_eq!(comparison["damaged"], 0);
}

#[test]
fn a_private_mapping_is_intact_while_the_machine_is_watched_and_a_job_runs() {
    e2e::isolated(|| {
        let machine = machine();
        let mut earlier = mapper(&machine);
        earlier.step("map");
        let mut hsatop = live(&machine, &[]);
        let mut job = start_probed(&machine, "hsa_basic");
        job.send("single n=-1 ns=100 sync=500");
        hsatop.process_until(job.pid(), "sampling", |it| {
            it["calls"]["hsa_signal_store_screlease"]["estimated"] == true
        });
        let mut later = mapper(&machine);
        later.step("map");
        assert!(breakpoints(&machine, job.pid()) > 200);
        assert_intact(&earlier.step("compare"));
        assert_intact(&later.step("compare"));
        assert_eq!(processes(&hsatop.json()).len(), 1);
    });
}

#[test]
fn a_recorded_command_and_its_descendants_have_intact_mappings() {
    let machine = machine();
    let library = format!("LIBRARY={}", machine.runtime().display());
    let mapper = machine.program("mapper").display().to_string();
    for launcher in [&[][..], &["sh", "-c", r#""$0"; true"#]] {
        let command = [&["--", "env", &library], launcher, &[&mapper]].concat();
        let mut recorder = Recorder::start(&machine, &command);
        recorder.process.json();
        recorder.process.step("map");
        assert_intact(&recorder.process.step("compare"));
    }
}

#[test]
fn a_job_that_execs_loses_its_probes() {
    let machine = machine();
    let mut job = machine.workload("forker");
    job.env("PROGRAM", machine.program("mapper"));
    let mut job = job.env("LIBRARY", machine.runtime()).ready();
    let _hsatop = live(&machine, &["-p", &job.pid_text()]);
    assert!(breakpoints(&machine, job.pid()) > 200);
    job.step("exec");
    job.step("map");
    wait_until("its probes to go", || job.step("compare")["damaged"] == 0);
}
