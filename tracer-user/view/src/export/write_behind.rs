//! Writes one buffer out on a thread of its own, while the next is filled.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

pub struct WriteBehind<Buffer, Error> {
    /// Buffers go to the thread, and come back empty.
    channels: Option<(Sender<Buffer>, Receiver<Buffer>)>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

impl<Buffer, Error> WriteBehind<Buffer, Error>
where
    Buffer: Default + Send + 'static,
    Error: From<io::Error> + Send + 'static,
{
    /// `write` must leave its buffer empty.
    pub fn start<File: Send + 'static>(
        mut file: File,
        write: fn(&mut File, &mut Buffer) -> Result<(), Error>,
        close: fn(File) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let ((to_write, full), (written, empty)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::Builder::new().spawn(move || {
            let _ = written.send(Buffer::default());
            for mut buffer in full {
                write(&mut file, &mut buffer)?;
                let _ = written.send(buffer);
            }
            close(file)
        })?;
        Ok(Self {
            channels: Some((to_write, empty)),
            thread: Some(thread),
        })
    }

    /// Takes the buffer, and leaves an empty one.
    pub fn exchange(&mut self, buffer: &mut Buffer) -> Result<(), Error> {
        let sent = self.channels.as_ref().and_then(|(to_write, empty)| {
            let full = std::mem::replace(buffer, empty.recv().ok()?);
            to_write.send(full).ok()
        });
        // The thread has ended, with an error.
        sent.map_or_else(|| self.finish(), Ok)
    }

    pub fn finish(&mut self) -> Result<(), Error> {
        self.channels = None;
        let outcome = self.thread.take().and_then(|thread| thread.join().ok());
        outcome.ok_or_else(|| io::Error::other("the writer's thread has failed"))?
    }
}
