//! The short-lived subprocess that injects. Its output is the outcome, as JSON.

use std::io;
use std::thread::sleep;
use std::time::Duration;

use super::hijack::Hijacker;
use super::mailbox::Post;
use super::objects::Objects;
use super::stub::Stub;
use super::{DEADLINE, ENTRY, Loaded, Refusal, eligibility};
use crate::embedded::INJECT_LIB;
use crate::target::{Memory, Target};

pub const SUBCOMMAND: &str = "inject-helper";

const ENDING_TIME: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub struct Args {
    pid: u32,
    /// Refuse a process that started at another time, and so has only the same pid
    #[arg(long)]
    start_ticks: Option<u64>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    // The default action ends this process wherever it is blocked, even if hsatop is gone.
    nix::unistd::alarm::set(DEADLINE.as_secs() as u32);
    let outcome = Target::open(args.pid)
        .map_err(Refusal::from)
        .and_then(|target| lock_and_inject(&target, args).map_err(|it| explained(&target, it)));
    Ok(serde_json::to_writer(io::stdout(), &outcome)?)
}

/// The files of a process that is ending fail in many ways, a moment before it has ended.
fn explained(target: &Target, refusal: Refusal) -> Refusal {
    if matches!(refusal, Refusal::Failed(_) | Refusal::NotPermitted) {
        sleep(ENDING_TIME);
    }
    if target.is_alive() {
        refusal
    } else {
        Refusal::Gone
    }
}

fn lock_and_inject(target: &Target, args: &Args) -> Result<Loaded, Refusal> {
    let started = start_ticks(target)?;
    if args.start_ticks.is_some_and(|ticks| ticks != started) {
        return Err(Refusal::Gone);
    }
    eligibility::check_ptrace_scope()?;
    // Opened before anything else is read, so that after an exec every use of it fails.
    let memory = target.memory()?;
    // Waits for any other injector, whether or not its hsatop still lives.
    memory.lock()?;
    inject(target, &memory).map_err(|refusal| match memory.is_current() {
        true => refusal,
        false => Refusal::Gone,
    })
}

fn inject(target: &Target, memory: &Memory) -> Result<Loaded, Refusal> {
    eligibility::check(target)?;
    let post = Post::new(target)?;
    post.clear()?;

    let objects = Objects::read(target, memory)?;
    let stub = Stub::place(&objects)?;
    let resident = objects.resident_library()?;
    let mut hijacker = Hijacker::new(&objects, &stub, post.tag())?;
    let launch = hijacker.launch()?;

    let mailbox = post.receive(|| launch.check(memory))?;
    let path = match &resident {
        Some(name) => name.clone(),
        None => mailbox.hand_over(INJECT_LIB)?,
    };
    Ok(Loaded {
        result: mailbox.call(&path, ENTRY)?,
        reused: resident.is_some(),
        longest_stop_ns: hijacker.longest_stop().as_nanos() as u64,
    })
}

pub(super) fn start_ticks(target: &Target) -> Result<u64, Refusal> {
    Ok(target.stat().ok_or(Refusal::Gone)?.starttime)
}
