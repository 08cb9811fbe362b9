//! Stacks of a process whose unwind tables are hostile.

use e2e::Recorder;

use super::*;

const TRAP: &str = "trap_for_unwinders (endless_unwind)";

#[test]
fn an_endless_unwind_rule_ends_an_allocations_stack_and_spares_the_next() {
    for rocm in Rocm::RECENT {
        let machine = one_gpu(rocm);
        let mut app = machine.start("endless_unwind");
        let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
        app.step("allocate_inside");
        app.step("allocate");
        let recording = recorder.stop();
        let [inside, outside] = recording.of_type("memory")[..] else {
            panic!("{:?}", recording.of_type("memory"))
        };
        assert_eq!(items(&inside["stack"]).last(), Some(&TRAP.into()));
        assert_says(&outside["stack"].to_string(), &["_start"]);
        assert_eq!(recording.lost("allocation_stacks"), 0);
    }
}

#[test]
fn an_endless_unwind_rule_ends_a_threads_stack_and_an_attach_takes_another_thread() {
    for rocm in Rocm::RECENT {
        let machine = one_gpu(rocm);
        let mut app = machine.start("endless_unwind");
        app.send("wait_inside");
        app.json();
        watch(&machine, &[app.pid()]).process_until(app.pid(), "its stack", |process| {
            let mut threads = items(&process["threads"]).iter();
            threads.any(|thread| items(&thread["stack"]).last() == Some(&TRAP.into()))
        });
        Recorder::attach(&machine, &app, &[]).stop();
        app.finish().success();
    }
}
