//! How far a recording has been read, on stderr if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::RecordingReader;

/// It disappears when dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start() -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {eta} left");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(1).with_style(style);
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&self, reader: &RecordingReader) {
        let (done, all) = reader.progress();
        self.0.update(|state| {
            state.set_len(all);
            state.set_pos(done);
        });
    }
}
