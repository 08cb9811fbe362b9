//! Pairs of a GPU's ticks and the runtime's, between which hsatop interpolates.
//!
//! The runtime's conversion takes a lock and may call the driver, so it stays off the launch
//! path. Pairs are sent ahead of need, so that stamps can still be converted after a death.

use tracer_common::record::{ClockRecord, RecordKind};

use crate::ffi::rocr::Rocr;
use crate::output::Output;

/// In the runtime's ticks, which are nanoseconds on Linux.
const MIN_GAP: i64 = 1_000_000;
const MAX_GAP: i64 = 50_000_000;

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
pub struct GpuClocks(Vec<Clock>);

impl GpuClocks {
    pub fn follow(&mut self, output: &Output, rocr: &Rocr, agent: usize) {
        let convert = |tick| convert(rocr, agent, tick);
        if self.0.iter().all(|clock| clock.agent != agent)
            && let Some([first, last]) = find_present(convert, || rocr.system_tick())
        {
            send(output, agent, first);
            send(output, agent, last);
            self.0.push(Clock { agent, first, last });
        }
    }

    /// Often at first, so that nothing is extrapolated further than has been measured.
    pub fn refresh(&mut self, output: &Output, rocr: &Rocr) {
        let now = rocr.system_tick().unwrap_or(0) as i64;
        for clock in &mut self.0 {
            let measured = clock.last.system - clock.first.system;
            if now - clock.last.system >= (measured / 2).clamp(MIN_GAP, MAX_GAP)
                && let Some(tick) = tick_at(clock.first, clock.last, now)
                && let Some(pair) = convert(rocr, clock.agent, tick)
            {
                clock.last = pair;
                send(output, clock.agent, pair);
            }
        }
    }
}

/// Two pairs close to now. No call reads a GPU's clock, but the conversion is a straight line
/// that can be solved for the present. It starts in the far future, which has the runtime
/// synchronise its clocks.
fn find_present(
    convert: impl Fn(i64) -> Option<Pair>,
    system_tick: impl Fn() -> Option<u64>,
) -> Option<[Pair; 2]> {
    let far = convert(1 << 52)?;
    let mut near = convert(1 << 30)?;
    for _ in 0..16 {
        let now = system_tick()? as i64;
        if now.abs_diff(near.system) < MIN_GAP as u64 / 10 {
            break;
        }
        near = convert(tick_at(far, near, now)?.max(1))?;
    }
    let earlier = tick_at(far, near, near.system - MIN_GAP)?;
    Some([convert(earlier.max(1))?, near])
}

fn tick_at(other: Pair, near: Pair, system: i64) -> Option<i64> {
    let between = |a: i64, b: i64| i128::from(a) - i128::from(b);
    let scaled = between(system, near.system).checked_mul(between(near.tick, other.tick))?;
    let ticks = scaled.checked_div(between(near.system, other.system))?;
    near.tick.checked_add(ticks.try_into().ok()?)
}

fn convert(rocr: &Rocr, agent: usize, tick: i64) -> Option<Pair> {
    let system = rocr.agents[agent].convert_tick(tick)?;
    Some(Pair { tick, system })
}

fn send(output: &Output, agent: usize, pair: Pair) {
    let record = ClockRecord {
        agent: agent as u64,
        tick: pair.tick as u64,
        system_tick: pair.system as u64,
    };
    output.send(RecordKind::Clock, &record.words());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_present_tick_is_found_from_the_conversion_alone() {
        const STARTED: i64 = 5_000_000_000;
        const NOW: i64 = 900_000_000_000;
        let convert = |tick| {
            let system = STARTED + 10 * tick;
            Some(Pair { tick, system })
        };
        let pairs = find_present(convert, || Some(NOW as u64)).unwrap();
        assert_eq!(pairs.map(|pair| pair.system), [NOW - MIN_GAP, NOW]);
    }
}
