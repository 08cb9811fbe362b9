//! Where a reader delivers events.

use hsatop_event::{Dispatch, Event, Kind, Pid, Submit};

/// Dispatches and submits come by reference, as making an [`Event`] of each costs more than decoding it.
pub trait EventSink {
    fn event(&mut self, event: Event);

    #[inline]
    fn dispatch(&mut self, time_ns: u64, pid: Pid, dispatch: &Dispatch) {
        self.event(Event::of_process(
            time_ns,
            pid,
            Kind::Dispatch(dispatch.clone()),
        ));
    }

    #[inline]
    fn submit(&mut self, time_ns: u64, pid: Pid, submit: &Submit) {
        self.event(Event::of_process(
            time_ns,
            pid,
            Kind::Submit(submit.clone()),
        ));
    }
}

impl<F: FnMut(Event)> EventSink for F {
    #[inline]
    fn event(&mut self, event: Event) {
        self(event);
    }
}
