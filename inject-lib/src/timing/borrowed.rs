//! The application's own completion signals, whose stamps we read before it spoils them. We never
//! write to one, so nothing that the application waits for depends on us.

use tracer_common::cell::{Cause, CellState, Phase, Work, WorkEnding, flags};

use super::timer::Timer;
use crate::cells::CellRef;
use crate::ffi::rocr::{Alive, Rocr, RocrSignal};
use crate::other_tools;
use crate::queues::LiveQueue;

/// Why a signal is looked at.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// It may have completed.
    Seen,
    /// Its value is about to be changed.
    Changed,
    /// Another packet or copy carries it.
    Reused,
    Destroyed,
}

/// Whether a signal with this value waits for one packet. With more it counts several, which
/// overwrite each other's stamps. But rocprofiler-sdk adds one, and takes it away once it has read
/// the stamps itself.
#[inline]
fn is_armed(value: i64) -> bool {
    value == 1 || (value == 2 && other_tools::are_present())
}

/// Publishes a claimed cell for work that carries the application's signal.
#[inline]
pub fn borrow(timer: &Timer, alive: Alive, cell: CellRef, index: u64, flags: u16, work: &Work) {
    let mut work = *work;
    let watched = |cause| (CellState::watched(index, flags, cause), 0);
    let (state, old_end) = match RocrSignal::at(alive, work.signal) {
        None => watched(Cause::ForeignSignal),
        Some(signal) => {
            let [_, old_end] = signal.stamps();
            if flags & flags::COPY != 0 {
                work.detail[3] = signal.dma_end();
            }
            match signal.value() {
                ..=0 => watched(Cause::TakenEarly),
                value if !is_armed(value) => watched(Cause::SharedSignal),
                // The entry comes first, so that whoever closes the cell finds it to remove.
                _ if timer.borrowers.add(work.signal, cell.number) => {
                    (CellState::new(index, flags, Phase::Borrowed), old_end)
                }
                _ => watched(Cause::NoMemory),
            }
        }
    };
    cell.cell.publish(state, &work, old_end);
}

/// The stamps of a signal that has been completed once.
pub fn completed(alive: Alive, signal: u64) -> Option<WorkEnding> {
    let signal = RocrSignal::at(alive, signal)?;
    (signal.value() == 0)
        .then(|| WorkEnding::Stamped(signal.stamps()))
        .filter(is_whole)
}

/// Looks at what a tool has passed on from an intercept queue. While rocprofiler-sdk profiles, it
/// moves a kernel's signal to a barrier of its own, whose stamps would pass for the kernel's.
pub fn confirm(timer: &Timer, queue: &LiveQueue) {
    queue.new_packets_behind(|packet| {
        for CellRef { cell, .. } in borrowers_of(timer, packet.completion_signal()) {
            let state = cell.state();
            // The GPU may have cleared the header, and a tool may set the barrier bit.
            let is_same = cell.work().detail[1..] == packet.shape()[1..];
            if state.phase() == Phase::Borrowed && state.has(flags::UNCONFIRMED) && is_same {
                cell.confirm(state);
            }
        }
    });
}

#[inline]
fn borrowers_of(timer: &Timer, signal: u64) -> impl Iterator<Item = CellRef> {
    (timer.borrowers.cell_numbers(signal)).filter_map(|number| timer.pool.cell(number))
}

/// For a signal that the application has just named: closes the cell that borrows it, if there is
/// one and its work has ended or its stamps are about to be lost. True if that work may still be in
/// flight.
#[inline]
pub fn settle(timer: &Timer, alive: Alive, signal: u64, occasion: Occasion) -> bool {
    let mut in_flight = false;
    for cell in borrowers_of(timer, signal) {
        in_flight |= settle_cell(timer, alive, cell, signal, occasion);
    }
    in_flight
}

fn settle_cell(
    timer: &Timer,
    alive: Alive,
    cell: CellRef,
    signal: u64,
    occasion: Occasion,
) -> bool {
    let state = cell.cell.state();
    if state.phase() != Phase::Borrowed || cell.cell.application_signal() != signal {
        return state.phase() == Phase::Arming;
    }
    let ending = RocrSignal::at(alive, signal).and_then(|it| ending(cell, state, it, occasion));
    let cause = match occasion {
        // The collector may yet confirm it.
        Occasion::Seen if state.has(flags::UNCONFIRMED) => return ending.is_none(),
        Occasion::Seen => None,
        Occasion::Reused => Some(Cause::SharedSignal),
        Occasion::Changed | Occasion::Destroyed => Some(Cause::SignalReused),
    };
    if let Some(ending) = ending.or(cause.map(WorkEnding::Untimed)) {
        let is_closed = timer.close(cell, state, ending);
        if !is_closed && state.has(flags::UNCONFIRMED) && cell.cell.state() != state {
            return settle_cell(timer, alive, cell, signal, occasion);
        }
    }
    ending.is_none()
}

/// How the work ended, or `None` if it has not been seen to.
fn ending(
    cell: CellRef,
    state: CellState,
    signal: RocrSignal,
    occasion: Occasion,
) -> Option<WorkEnding> {
    let (value, old_end) = (signal.value(), cell.cell.old_end());
    let of_copy = || copy_ending(cell, signal, signal.fresh_stamps(old_end));
    let ending = match value {
        // The new packet may have run already, and the stamps be its own.
        ..=0 if occasion == Occasion::Reused => WorkEnding::Untimed(Cause::SignalReused),
        ..=0 if state.has(flags::COPY) => {
            of_copy().unwrap_or(WorkEnding::Untimed(Cause::NotStamped))
        }
        ..=0 => signal.borrowed_ending(old_end)?,
        // Armed, with new stamps: it completed, and was reset through a pointer or is held by a
        // tool.
        _ if !is_armed(value) => return None,
        _ if state.has(flags::COPY) => of_copy()?,
        _ => Some(signal.fresh_stamps(old_end)).filter(is_whole)?,
    };
    Some(match () {
        () if state.has(flags::CONTESTED) => WorkEnding::Untimed(Cause::SharedSignal),
        () if state.has(flags::UNCONFIRMED) => WorkEnding::Untimed(Cause::MovedByTool),
        () => ending,
    })
}

/// `None` unless the copy has written stamps: a DMA engine's or, if a kernel did it, the `ordinary`
/// ones.
fn copy_ending(cell: CellRef, signal: RocrSignal, ordinary: WorkEnding) -> Option<WorkEnding> {
    let is_by_dma = ![0, cell.cell.work().detail[3]].contains(&signal.dma_end());
    (is_by_dma || is_whole(&ordinary)).then_some(())?;
    signal.copy_times().map(WorkEnding::Stamped)
}

fn is_whole(ending: &WorkEnding) -> bool {
    matches!(*ending, WorkEnding::Stamped([start, end]) if 0 < start && start <= end)
}

/// How a borrowing cell's work ended, for one who has no call of the application's to keep the
/// signal alive. Whoever destroys a signal closes its cell first, and then waits for us.
pub fn ending_under_lock(rocr: &Rocr, cell: CellRef, state: CellState) -> Option<WorkEnding> {
    RocrSignal::read_unnamed(
        rocr,
        cell.cell.application_signal(),
        || cell.cell.state() == state,
        |signal| ending(cell, state, signal, Occasion::Seen),
    )?
}
