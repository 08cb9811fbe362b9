//! Closing links without waiting. Linux removes a link's probes at once, and then keeps the
//! closing thread for an RCU grace period or two: tens of milliseconds, for each link in turn.

use std::thread;

const STACK_BYTES: usize = 64 << 10;

/// Dropping it closes all that it has been given, side by side.
#[derive(Default)]
pub(super) struct Closer(Vec<Box<dyn Send>>);

impl Closer {
    pub(super) fn add<T: Send + 'static>(&mut self, handles: impl IntoIterator<Item = T>) {
        self.0
            .extend(handles.into_iter().map(|handle| Box::new(handle) as _));
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        for handle in self.0.drain(..) {
            // If no thread can be had, the handle is closed here.
            let _ = thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn(move || drop(handle));
        }
    }
}
