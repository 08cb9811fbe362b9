//! Pairs of a GPU's ticks and the runtime's, between which hsatop interpolates.
//!
//! The runtime's conversion takes a lock and may call the driver, so it stays off the launch
//! path. Pairs are sent ahead of need, so that stamps can still be converted after a death.

#![expect(unsafe_code, reason = "calls the runtime")]

use tracer_common::record;

use crate::agents::Agent;
use crate::hsa::SUCCESS;
use crate::process::Process;
use crate::runtime::system_tick;

/// In the runtime's ticks, which are nanoseconds on Linux.
const SHORTEST_GAP: i64 = 1_000_000;
const LONGEST_GAP: i64 = 50_000_000;

#[derive(Clone, Copy)]
struct Pair {
    tick: i64,
    system: i64,
}

struct Clock {
    agent: usize,
    first: Pair,
    last: Pair,
}

/// Only of the GPUs that have been given work, as asking could wake one that sleeps.
#[derive(Default)]
pub struct Clocks(Vec<Clock>);

impl Clocks {
    pub fn follow(&mut self, process: &Process, agents: &[Agent], agent: usize) {
        if self.0.iter().all(|clock| clock.agent != agent)
            && let Some([first, last]) = find_present(agents[agent].handle)
        {
            send(process, agent, first);
            send(process, agent, last);
            self.0.push(Clock { agent, first, last });
        }
    }

    /// Often at first, so that nothing is extrapolated further than has been measured.
    pub fn refresh(&mut self, process: &Process, agents: &[Agent]) {
        let now = system_tick().unwrap_or(0) as i64;
        for clock in &mut self.0 {
            let measured = clock.last.system - clock.first.system;
            if now - clock.last.system >= (measured / 2).clamp(SHORTEST_GAP, LONGEST_GAP)
                && let Some(tick) = tick_at(clock.first, clock.last, now)
                && let Some(pair) = convert(agents[clock.agent].handle, tick)
            {
                clock.last = pair;
                send(process, clock.agent, pair);
            }
        }
    }
}

/// Two pairs close to now. No call reads a GPU's clock, but the conversion is a straight line
/// that can be solved for the present. It starts in the far future, which has the runtime
/// synchronise its clocks.
fn find_present(agent: u64) -> Option<[Pair; 2]> {
    let far = convert(agent, 1 << 52)?;
    let mut near = convert(agent, 1 << 30)?;
    for _ in 0..16 {
        let now = system_tick()? as i64;
        if now.abs_diff(near.system) < SHORTEST_GAP as u64 / 10 {
            break;
        }
        near = convert(agent, tick_at(far, near, now)?.max(1))?;
    }
    let earlier = tick_at(far, near, near.system - SHORTEST_GAP)?;
    Some([convert(agent, earlier.max(1))?, near])
}

fn tick_at(other: Pair, near: Pair, system: i64) -> Option<i64> {
    let between = |a: i64, b: i64| i128::from(a) - i128::from(b);
    let scaled = between(system, near.system).checked_mul(between(near.tick, other.tick))?;
    let ticks = scaled.checked_div(between(near.system, other.system))?;
    near.tick.checked_add(ticks.try_into().ok()?)
}

fn convert(agent: u64, tick: i64) -> Option<Pair> {
    let mut system = 0_i64;
    // SAFETY: the agent is a live GPU, and the result is a word.
    let status = unsafe {
        hsa!(hsa_amd_profiling_convert_tick_to_system_domain(
            agent,
            tick,
            &raw mut system
        ))
    };
    (status == SUCCESS).then_some(Pair { tick, system })
}

fn send(process: &Process, agent: usize, pair: Pair) {
    let record = record::Clock {
        agent: agent as u64,
        tick: pair.tick as u64,
        system_tick: pair.system as u64,
    };
    process.emit_vital(record::Clock::TAG, &record.words());
}
