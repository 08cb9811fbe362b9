//! Stacks that are hard to unwind.

use e2e::Recorder;

use super::*;

const TRAP: &str = "trap_for_unwinders (hard_stacks)";

#[test]
fn an_endless_unwind_rule_ends_an_allocations_stack_and_spares_the_next() {
    for rocm in Rocm::RECENT {
        let machine = one_gpu(rocm);
        let mut app = machine.start("hard_stacks");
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
        let mut app = machine.start("hard_stacks");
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

#[test]
fn frames_that_rest_on_a_guessed_frame_pointer_say_so() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("hard_stacks");
    app.send("wait_in_variable_frame");
    app.json();
    let stack = |process: &Value| {
        let mut threads = items(&process["threads"]).iter();
        let main = threads.find(|thread| thread["tid"] == app.pid());
        main.map_or_else(Vec::new, |thread| items(&thread["stack"]).to_vec())
    };
    let mut hsatop = watch(&machine, &[app.pid()]);
    let frames = stack(&hsatop.process_until(app.pid(), "its stack", |it| !stack(it).is_empty()));
    assert_eq!(frames[0], "wait_in_variable_frame (hard_stacks)");
    assert!(frames.len() > 2, "{frames:?}");
    for frame in &frames[1..] {
        assert_says(&frame.to_string(), &["(guessed)"]);
    }
}
