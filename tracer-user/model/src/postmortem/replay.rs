//! The evidence on every process of a recording. The moment that matters to a bystander is known
//! only once all hosts have been folded, so the part around it is read a second time.

use rustc_hash::FxHashMap;

use super::evidence::{Gatherer, LAST_DISPATCHES};
use super::fault_story::first_fault;
use crate::fleet::RecordedHost;
use crate::snapshot::Process;
use hsatop_event::{Dispatch, Event, Pid, SECOND_NS};

/// Longer than any usual interval between two looks at the queues.
const LOOK_BACK_NS: u64 = 10 * SECOND_NS;

/// Sets the evidence of each process to that of its entry in `moments`. `replay` gives the events
/// from a time on, those after the window too, as work is reported when it ends.
pub fn gather(
    host: &mut RecordedHost,
    moments: &[Option<u64>],
    replay: impl FnOnce(u64, &mut dyn FnMut(Event)),
) {
    let processes = &mut host.snapshot.processes;
    // The memory may have been freed at any time. Reading all of it again is spared if the model
    // has seen and kept every change.
    let address_to_seek = |process: &Process| {
        let is_known = !host.extent.begins_late && !process.evidence.lacks_old_allocations;
        first_fault(process)?.1.address.filter(|_| !is_known)
    };
    let asked = || processes.iter().zip(moments.iter().copied());
    let mut gatherers: Vec<_> = asked()
        .map(|(process, moment)| Some(Gatherer::new(moment?, address_to_seek(process))))
        .collect();
    let start_of = |(process, moment_ns): (_, Option<u64>)| match address_to_seek(process) {
        Some(_) => Some(0),
        None => Some(earliest_of_interest(process, moment_ns?)),
    };
    let Some(start_ns) = asked().filter_map(start_of).min() else {
        return;
    };

    let mut places: FxHashMap<Pid, Vec<usize>> = FxHashMap::default();
    for (place, process) in processes.iter().enumerate() {
        places.entry(process.pid).or_default().push(place);
    }
    let mut now_ns = 0;
    replay(start_ns, &mut |event| {
        now_ns = event.time_ns.max(now_ns);
        // A pid can have been used by several processes in turn.
        let holders = event.pid.and_then(|pid| places.get(&pid));
        let holders = holders.map_or(&[][..], Vec::as_slice);
        let holder = (holders.iter()).rfind(|&&place| processes[place].first_seen_ns <= now_ns);
        if let Some(&place) = holder.or(holders.first())
            && let Some(gatherer) = &mut gatherers[place]
        {
            gatherer.observe(event.time_ns, &event.kind, now_ns);
        }
    });

    for (process, gatherer) in processes.iter_mut().zip(gatherers) {
        if let Some(mut evidence) = gatherer.as_ref().map(Gatherer::conclude) {
            if address_to_seek(process).is_none() {
                evidence.allocations = std::mem::take(&mut process.evidence.allocations);
            }
            process.evidence = evidence;
        }
    }
}

fn earliest_of_interest(process: &Process, moment_ns: u64) -> u64 {
    let dispatches = process.recent.of::<Dispatch>();
    let earlier = dispatches.filter(|it| it.end_ns.is_some_and(|end_ns| end_ns <= moment_ns));
    let look_back_ns = moment_ns.saturating_sub(LOOK_BACK_NS);
    match earlier.rev().nth(LAST_DISPATCHES) {
        Some(early_enough) => look_back_ns.min(early_enough.submit_ns),
        None if process.dispatches.is_some() => 0,
        None => look_back_ns,
    }
}
