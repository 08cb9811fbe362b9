//! What a probe costs on this machine, measured on two functions of hsatop's own. It differs
//! severalfold between processors, mitigations and hypervisors.

use std::arch::naked_asm;
use std::hint::black_box;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tracer_common::probe::Cookie;

use super::{Maps, Probe, Uprobes};
use hsatop_target::{Mapping, Target};

const DEEPEST_PID_NAMESPACE: u32 = 32;
const CALLS: u32 = 12;
const ROUNDS: usize = 5;

/// The time that one hit adds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Costs {
    /// Linux emulates the probed instruction.
    emulated_ns: u16,
    /// It must single-step it, which takes a second trap.
    stepped_ns: u16,
}

impl Costs {
    /// This also tells the programs which pid namespace is hsatop's.
    pub(crate) fn measure(uprobes: &mut Uprobes, maps: &mut Maps) -> Result<Self> {
        let own = Target::open(std::process::id())?;
        let mappings = own.mappings()?;
        let functions: [extern "C" fn(); 2] = [emulated, stepped];
        let code =
            Mapping::at(&mappings, functions[0] as usize as u64).context("hsatop has no code")?;
        let probes = functions.map(|function| Probe {
            offset: function as usize as u64 - code.start + code.offset,
            cookie: Cookie {
                flags: Cookie::COUNT,
                ..Cookie::default()
            },
        });
        let program = std::fs::File::open("/proc/self/exe")?;
        let link = uprobes.place(&program, own.pid(), probes.to_vec(), 1, 0)?;
        // Nothing tells a process how deep its pid namespace lies. So each depth is tried until
        // the programs count our own call.
        let is_counted = (0..=DEEPEST_PID_NAMESPACE).any(|level| {
            maps.amend_layout(|layout| layout.namespace_level = level);
            black_box(functions[0])();
            maps.stats(own.pid(), 0).is_some()
        });
        let device = std::fs::metadata(super::PID_NAMESPACE)?.dev() as u32;
        maps.amend_layout(|layout| layout.namespace_device = device);
        let [emulated_ns, stepped_ns] = functions.map(time);
        drop(link);
        maps.forget(own.pid());
        ensure!(is_counted, "a probe that was placed did not fire");
        Ok(Self {
            emulated_ns,
            stepped_ns,
        })
    }

    pub(crate) fn of(self, is_emulated: bool) -> u16 {
        match is_emulated {
            true => self.emulated_ns,
            false => self.stepped_ns,
        }
    }

    /// Linux does not emulate the `ret` at its end.
    pub(crate) fn of_timed_call(self, is_entry_emulated: bool) -> u64 {
        u64::from(self.of(is_entry_emulated)) + u64::from(self.stepped_ns)
    }
}

/// The fastest round, as any may be preempted.
fn time(function: extern "C" fn()) -> u16 {
    let round = |_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| black_box(function)());
        (start.elapsed() / CALLS).as_nanos()
    };
    let fastest = (0..ROUNDS).map(round).min().unwrap_or_default();
    fastest.try_into().unwrap_or(u16::MAX)
}

#[unsafe(naked)]
extern "C" fn emulated() {
    naked_asm!("push rbp", "pop rbp", "ret")
}

#[unsafe(naked)]
extern "C" fn stepped() {
    naked_asm!("mov rax, [rip]", "nop dword ptr [rax + rax + 256]", "ret")
}
