//! An injector that dies, or is overtaken, at each of its steps.

use std::time::Duration;

use super::*;

fn doomed(pid: u32, step: usize) -> Command {
    let mut command = injector(pid);
    command.env("LD_PRELOAD", program("die_at_step"));
    command.env("DIE_AT_STEP", step.to_string());
    command
}

fn says(pid: u32, text: &str) -> bool {
    proc_file(pid, "status").contains(text)
}

/// `None` if it finished in fewer steps.
fn paused(pid: u32, step: usize) -> Option<Process> {
    let mut injector = doomed(pid, step).env("PAUSE_INSTEAD", "1").start();
    wait_until("the injector to pause or end", || {
        !injector.is_running() || says(injector.pid(), "(stopped)")
    });
    injector.is_running().then_some(injector)
}

/// Gives `is_it` a parked target and its injector, paused at one step after another from `first`.
/// Returns the step that it accepts. The injector polls, so a busy machine can shift the steps and
/// hide one; the search then starts over.
fn find_step(
    call: &str,
    mut first: usize,
    mut is_it: impl FnMut(Process, Process) -> bool,
) -> usize {
    for _lap in 0..10 {
        for step in std::mem::take(&mut first).. {
            let target = start_parked(bystander(&["blocked", call]));
            let Some(injector) = paused(target.pid(), step) else {
                break;
            };
            if is_it(target, injector) {
                return step;
            }
        }
    }
    panic!("the injector has no such step");
}

/// Kills the injector at each step in turn, until it has no more.
fn kill_at_every_step(start_target: impl Fn() -> Process, then: impl Fn(u32)) {
    for step in 0.. {
        let target = start_target();
        let was_killed = doomed(target.pid(), step).run().signal().is_some();
        then(target.pid());
        assert_unharmed(target);
        if !was_killed {
            return assert!(step > 15, "only {step} steps were seen");
        }
    }
}

#[test]
fn a_parked_thread_survives_a_kill_at_every_step() {
    for call in ["nanosleep", "read"] {
        let settle = |pid| {
            wait_until("the call to be resumed", || {
                proc_file(pid, "status").contains("(sleeping)")
            });
        };
        kill_at_every_step(|| start_parked(bystander(&["blocked", call])), settle);
    }
}

#[test]
fn a_running_thread_survives_a_kill_at_every_step() {
    kill_at_every_step(|| start(bystander(&["canaries"])), |_| {});
}

#[test]
fn the_next_injector_takes_over_from_one_killed_at_any_step() {
    kill_at_every_step(
        || start_parked(bystander(&["blocked", "semaphore"])),
        |pid| {
            inject(pid);
            assert_eq!(copies_of_the_library(pid), 1);
        },
    );
}

#[test]
fn storms_survive_kills_at_random_moments() {
    for (trial, storm) in (0_u64..30).zip(["malloc", "signal", "fork"].iter().cycle()) {
        let target = start(bystander(&["storm", storm]));
        let injector = injector(target.pid()).start();
        std::thread::sleep(Duration::from_micros(trial * 7919 % 50_000));
        drop(injector);
        assert_unharmed(target);
    }
}

/// Such a signal would have ended the call. If it did not, the target would sleep for an hour.
#[test]
fn a_signal_that_arrives_while_the_thread_is_borrowed_still_ends_its_call() {
    let mut step = 0;
    for call in targets::BLOCKING_CALLS {
        step = find_step(call, step, |mut target, mut injector| {
            // Signals are blocked as the last step before the thread is released into the stub.
            let is_it = says(target.pid(), "SigBlk:\tffff") && says(target.pid(), "(tracing stop)");
            if is_it {
                target.signal(libc::SIGUSR1);
                injector.signal(libc::SIGCONT);
                assert_ends_unharmed(target);
            }
            is_it
        });
    }
}

/// Kills the injector at each step until it lets the thread go, with `signal` pending.
fn kill_with_signal_pending(call: &str, signal: i32, check: impl Fn(Process)) {
    find_step(call, 0, |mut target, injector| {
        // As in any program, a signal that comes just before a call is made does not end it.
        wait_until("it to stand still", || !says(target.pid(), "(running)"));
        let is_last = says(target.pid(), "SigBlk:\tffff");
        target.signal(signal);
        drop(injector);
        check(target);
        is_last
    });
}

#[test]
fn a_signal_that_is_pending_when_the_injector_dies_still_ends_the_call() {
    for call in ["semaphore", "nanosleep"] {
        kill_with_signal_pending(call, libc::SIGUSR1, assert_ends_unharmed);
    }
}

#[test]
fn a_pending_signal_whose_handler_asks_for_a_restart_does_not_end_the_call() {
    kill_with_signal_pending("read", libc::SIGURG, |target| {
        wait_until("the signal to be handled, and the call made again", || {
            let status = proc_file(target.pid(), "status");
            let is_handled = status.contains("ShdPnd:\t0000000000000000");
            is_handled && status.contains("(sleeping)") || status.contains("(zombie)")
        });
        assert_unharmed(target);
    });
}
