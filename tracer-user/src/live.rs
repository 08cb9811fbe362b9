//! Turns the live stream into snapshots, for a view that runs beside it.

use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::{mpsc, watch};

use crate::interrupt::Interrupt;
use hsatop_collect::session::{BatchKind, Collector, Consumer, echo_notices};
use hsatop_event::Control;
use hsatop_event::{Event, Notice};
use hsatop_model::Model;
use hsatop_model::snapshot::Snapshot;
use hsatop_store::{RecentEvents, Recorder};

/// A view's ends of the two channels. Either side ends the other by dropping its own.
pub struct ViewChannels {
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    pub controls: mpsc::UnboundedSender<Control>,
}

#[derive(Default)]
pub struct Live {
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
            live: self,
            model: Model::default(),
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
            // Dropping its channels ends the view.
            drop(feed);
            view.join().ok().context("the view failed")?.and(collected)
        })
    }
}

struct Feed {
    live: Live,
    interrupt: Interrupt,
    /// Why the recording has stopped, until a notice has said so.
    recording_error: Option<anyhow::Error>,
    model: Model,
    snapshots: watch::Sender<Arc<Snapshot>>,
    controls: mpsc::UnboundedReceiver<Control>,
}

impl Consumer for Feed {
    fn proceed(&mut self, collector: &mut Collector) -> bool {
        if let Some(error) = self.recording_error.take() {
            let text = format!("the recording has stopped: {error:#}");
            collector.notify(Notice::new("recording", text));
        }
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
                Ok(Control::SaveRecent) => collector.notify(Notice::new("saved", self.save())),
                Ok(control) => collector.apply(&control),
                Err(reason) => return reason == TryRecvError::Empty,
            }
        }
    }

    fn save(&mut self) -> String {
        let name = jiff::Zoned::now()
            .strftime("hsatop-%Y%m%d-%H%M%S.hsatop")
            .to_string();
        let recent = self.live.recent.as_mut().context("nothing was kept");
        match recent.and_then(|recent| recent.save(name.as_ref())) {
            Ok(_) => format!("saved the last minutes: open them with `hsatop replay {name}`"),
            Err(error) => format!("could not save {name}: {error:#}"),
        }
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
        batch.drain(..).for_each(|event| self.model.fold(event));
        recorded
    }

    fn publish(&self) {
        self.snapshots.send_replace(Arc::new(self.model.snapshot()));
    }
}
