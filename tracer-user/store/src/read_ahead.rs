//! Decodes a recording on one thread, while another writes its events out.

use std::sync::mpsc;
use std::thread;

use crate::RecordingReader;
use hsatop_event::Event;

/// A batch fits a core's cache, and enough of them wait for the other thread to wake up.
const BATCH_EVENTS: usize = 1024;
const QUEUED_BATCHES: usize = 16;

impl RecordingReader {
    /// Gives `sink` all remaining events, stopping at its first error. `progress` is called now
    /// and then.
    pub fn drain<E>(
        &mut self,
        mut sink: impl FnMut(&Event) -> Result<(), E>,
        mut progress: impl FnMut(&Self) + Send,
    ) -> Result<(), E> {
        let (decoded, full) = mpsc::sync_channel(QUEUED_BATCHES);
        // Events go back to be dropped, so that one core alone counts the references to a kernel.
        let (written, spent) = mpsc::channel::<Vec<Event>>();
        let decode = move || {
            let pass_on = |batch: &mut Vec<Event>| {
                let full = std::mem::replace(batch, spent.try_recv().unwrap_or_default());
                batch.clear();
                decoded.send(full).is_ok()
            };
            let mut batch = Vec::new();
            // A batch also ends with its chunk, whose size is limited as that of its events is not.
            while self.next_chunk(|event| {
                batch.push(event);
                if batch.len() == BATCH_EVENTS {
                    pass_on(&mut batch);
                }
            }) && pass_on(&mut batch)
            {
                progress(self);
            }
        };
        thread::scope(|scope| {
            scope.spawn(decode);
            full.into_iter().try_for_each(|batch| {
                batch.iter().try_for_each(&mut sink)?;
                let _ = written.send(batch);
                Ok(())
            })
        })
    }
}
