//! Turns the live stream into snapshots, for a view that runs beside it.

use std::io::Write;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::{mpsc, watch};

use crate::interrupt::Interrupt;
use hsatop_collect::session::{BatchKind, Collector, Consumer, echo_notices};
use hsatop_event::{Control, Event, Notice};
use hsatop_model::Model;
use hsatop_model::snapshot::Snapshot;
use hsatop_store::{RecentEvents, Recorder};
use hsatop_system::output::create_file;
use hsatop_system::warn;
use hsatop_target::Task;

/// A view's ends of the two channels. Either side ends the other by dropping its own.
pub struct ViewChannels {
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    pub controls: mpsc::UnboundedSender<Control>,
}

#[derive(Default)]
pub struct Live {
    pub model: Model,
    pub ends_with_targets: bool,
    pub echoes_notices: bool,
    pub recent: Option<RecentEvents>,
    pub recorder: Option<Recorder>,
}

impl Live {
    /// Collects on this thread, and runs `view` on another, so that neither can stall the other.
    pub fn run<F>(
        self,
        collector: Collector,
        view: impl FnOnce(ViewChannels) -> F + Send,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let (snapshot_sender, snapshots) = watch::channel(Arc::default());
        let (controls, control_receiver) = mpsc::unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let mut feed = Feed {
            interrupt: Interrupt::catch()?,
            recording_error: None,
            saves: Vec::new(),
            live: self,
            snapshots: snapshot_sender,
            controls: control_receiver,
        };
        thread::scope(|scope| {
            let view = scope.spawn(move || {
                let outcome = runtime.block_on(view(ViewChannels {
                    snapshots,
                    controls,
                }));
                runtime.shutdown_background();
                outcome
            });
            let collected = collector.run(&mut feed);
            let saves = std::mem::take(&mut feed.saves);
            // Dropping its channels ends the view.
            drop(feed);
            let viewed = view.join();
            for text in saves
                .into_iter()
                .filter_map(|mut it| it.answer_within(Duration::MAX))
            {
                warn!("{text}");
            }
            viewed.ok().context("the view failed")?.and(collected)
        })
    }
}

struct Feed {
    live: Live,
    interrupt: Interrupt,
    /// Why the recording has stopped, until a notice has said so.
    recording_error: Option<anyhow::Error>,
    /// Each answers with the text of a notice.
    saves: Vec<Task<String>>,
    snapshots: watch::Sender<Arc<Snapshot>>,
    controls: mpsc::UnboundedReceiver<Control>,
}

impl Consumer for Feed {
    fn proceed(&mut self, collector: &mut Collector) -> bool {
        if let Some(error) = self.recording_error.take() {
            let text = format!("the recording has stopped: {error:#}");
            collector.notify(Notice::new("recording", text));
        }
        self.saves.retain_mut(|save| {
            if let Some(text) = save.try_answer() {
                collector.notify(Notice::new("saved", text));
            }
            save.pending() > 0
        });
        let is_over = self.live.ends_with_targets && collector.targets_are_gone();
        !is_over && !self.interrupt.take() && self.obey(collector)
    }

    fn consume(&mut self, batch: &mut Vec<Event>, kind: BatchKind) -> Result<()> {
        let recorded = self.store_and_fold(batch);
        match kind {
            BatchKind::WithinInterval => {}
            BatchKind::Preview | BatchKind::EndsInterval => self.publish(),
            BatchKind::Last { targets_are_gone } => {
                recorded?;
                if targets_are_gone {
                    self.publish();
                }
                self.live
                    .recorder
                    .take()
                    .map(Recorder::finish)
                    .transpose()?;
                return Ok(());
            }
        }
        // The view is worth keeping without the file.
        if let Err(error) = recorded {
            (self.live.recorder, self.recording_error) = (None, Some(error));
        }
        Ok(())
    }
}

impl Feed {
    /// False once the view has ended.
    fn obey(&mut self, collector: &mut Collector) -> bool {
        loop {
            match self.controls.try_recv() {
                Ok(Control::SaveRecent) => self.save(),
                Ok(control) => collector.apply(&control),
                Err(reason) => return reason == TryRecvError::Empty,
            }
        }
    }

    /// The file is written on another thread, as its disk may be slow.
    fn save(&mut self) {
        let name = jiff::Zoned::now()
            .strftime("hsatop-%Y%m%d-%H%M%S.hsatop")
            .to_string();
        let recording = self.live.recent.as_mut().map(RecentEvents::to_recording);
        self.saves.push(Task::spawn(move || {
            let write = || -> Result<()> {
                let bytes = recording.context("nothing was kept")??;
                Ok(create_file(name.as_ref(), false)?.write_all(&bytes)?)
            };
            match write() {
                Ok(()) => format!("saved the last minutes: open them with `hsatop replay {name}`"),
                Err(error) => format!("could not save {name}: {error:#}"),
            }
        }));
    }

    /// Fails only if the recorder does.
    fn store_and_fold(&mut self, batch: &mut Vec<Event>) -> Result<()> {
        if self.live.echoes_notices {
            echo_notices(batch);
        }
        if let Some(recent) = &mut self.live.recent {
            recent.push(batch);
        }
        let recorded = self
            .live
            .recorder
            .iter_mut()
            .try_for_each(|file| file.write(batch));
        batch
            .drain(..)
            .for_each(|event| self.live.model.fold(event));
        recorded
    }

    fn publish(&self) {
        self.snapshots
            .send_replace(Arc::new(self.live.model.snapshot()));
    }
}
