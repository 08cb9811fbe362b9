//! `hsatop stream`: one host's end of a command that works on many.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::WrongUsage;
use crate::interrupt::Interrupt;
use hsatop_collect::session::{BatchKind, Collector, Consumer, Scope, SourceConfig, StartUp};
use hsatop_event::{ClockOffset, Event, Kind, Pid};
use hsatop_remote::protocol::{self, FromHost, StreamLine, StreamRequest, ToHost};
use hsatop_store::{Options, StreamEncoder};
use hsatop_system::clock::now_ns;
use hsatop_target::{Task, discovery};

/// A viewer that is cut off cannot say so, and must not leave probes or an attach behind.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// So many lines may wait for a slow carrier. Collecting never does.
const QUEUED_LINES: usize = 256;
const LAST_WRITES: Duration = Duration::from_secs(30);

/// What a viewer's command line asks of each host.
#[derive(Default)]
pub struct Collecting {
    pub scope: Scope,
    pub sources: SourceConfig,
    pub interval: Duration,
    pub file: Options,
    pub ends_with_targets: bool,
    /// In place of a stream.
    pub only_stacks: bool,
}

/// `None` ends the output.
type Lines = SyncSender<Option<FromHost>>;

/// `parse` reads the viewer's command line.
pub fn run(parse: impl FnOnce(&[String]) -> Result<Collecting>) -> Result<()> {
    let request = (!io::stdin().is_terminal()).then(|| protocol::read(&mut io::stdin().lock()));
    let Some(StreamLine::Message(ToHost::Request(request))) = request.transpose()? else {
        bail!(WrongUsage(
            "there is no request on standard input. This command is started by --hosts or \
             --slurm-job, and a --via command has to pass its input on, as `kubectl exec -i` does"
                .to_owned()
        ));
    };
    let ((lines, queued), (controls, heard)) = (mpsc::sync_channel(QUEUED_LINES), mpsc::channel());
    let mut writer = Task::spawn(move || write_lines(&queued));
    lines.send(Some(FromHost::Hello))?;
    let answers = lines.clone();
    thread::Builder::new()
        .name("input".into())
        .spawn(move || listen(&answers, &controls))?;

    let outcome = parse(&request.arguments).and_then(|it| serve(it, request, &lines, heard));
    if lines.try_send(None).is_ok() {
        writer.answer_within(LAST_WRITES);
    }
    outcome
}

fn write_lines(queued: &Receiver<Option<FromHost>>) -> io::Result<()> {
    let mut messages = queued.iter().map_while(|message| message);
    messages.try_for_each(|message| io::stdout().write_all(&protocol::encode(&message)))
}

/// Pings are answered here, as collecting would delay them by differing amounts.
fn listen(lines: &Lines, controls: &Sender<ToHost>) {
    while let Ok(StreamLine::Message(message)) = protocol::read(&mut io::stdin().lock()) {
        if let ToHost::Ping { sent_ns, .. } = message {
            let answered_ns = hsatop_remote::time_of_day_ns();
            let _ = lines.try_send(Some(FromHost::Pong {
                sent_ns,
                answered_ns,
            }));
        }
        let _ = controls.send(message);
    }
}

fn processes_of_job(job: &str) -> Result<Vec<Pid>> {
    let users = discovery::runtime_users().into_iter();
    let pids = Vec::from_iter(
        users
            .filter(|it| it.1.slurm_job.as_deref() == Some(job))
            .map(|it| it.0),
    );
    ensure!(
        !pids.is_empty(),
        "no process of Slurm job {job} that hsatop may read uses the HSA runtime here"
    );
    Ok(pids)
}

fn serve(
    mut asked: Collecting,
    request: StreamRequest,
    lines: &Lines,
    heard: Receiver<ToHost>,
) -> Result<()> {
    if let Some(job) = request.slurm_job.filter(|_| asked.scope.pids.is_empty()) {
        (asked.scope.pids, asked.scope.is_whole_job) = (processes_of_job(&job)?, true);
    }
    if asked.only_stacks {
        let stacks = hsatop_collect::read_stacks(&asked.scope.pids)?;
        return Ok(lines.send(Some(FromHost::Stacks(stacks)))?);
    }
    asked.sources.hostname = request.name;
    let interrupt = Interrupt::catch()?;
    let collector = Collector::start(
        &asked.scope,
        &asked.sources,
        asked.interval,
        StartUp::Complete,
    )?;
    collector.run(&mut Streaming {
        encoder: StreamEncoder::new(asked.file),
        lines,
        heard,
        heard_at: Instant::now(),
        offsets: [None, None],
        interrupt,
        ends_with_targets: asked.ends_with_targets,
    })
}

struct Streaming<'a> {
    encoder: StreamEncoder,
    lines: &'a Lines,
    heard: Receiver<ToHost>,
    heard_at: Instant,
    /// The latest that the viewer has measured, and the latest that is in the stream.
    offsets: [Option<ClockOffset>; 2],
    interrupt: Interrupt,
    ends_with_targets: bool,
}

impl Consumer for Streaming<'_> {
    fn proceed(&mut self, collector: &mut Collector) -> bool {
        loop {
            match self.heard.try_recv() {
                Ok(ToHost::Control(control)) => collector.apply(&control),
                Ok(ToHost::Ping { offset, .. }) => self.offsets[0] = offset,
                Ok(ToHost::Request(_)) => {}
                Err(TryRecvError::Disconnected) => return false,
                Err(TryRecvError::Empty) => break,
            }
            self.heard_at = Instant::now();
        }
        let is_over = self.ends_with_targets
            && (collector.targets_are_gone() || collector.has_captured_all());
        !is_over && !self.interrupt.take() && self.heard_at.elapsed() < LONGEST_SILENCE
    }

    fn consume(&mut self, batch: &mut Vec<Event>, kind: BatchKind) -> Result<()> {
        if let [Some(offset), sent] = &mut self.offsets
            && sent.replace(offset.clone()).as_ref() != Some(offset)
        {
            batch.push(Event::of_machine(
                now_ns(),
                Kind::ClockOffset(offset.clone()),
            ));
        }
        let mut chunks = self.encoder.push(batch, kind == BatchKind::EndsInterval)?;
        if matches!(kind, BatchKind::Last { .. }) {
            chunks.extend(self.encoder.finish()?);
        }
        let send = |chunk: &Vec<u8>| self.lines.try_send(Some(FromHost::chunk(chunk))).ok();
        chunks
            .iter()
            .try_for_each(send)
            .context("the stream is not being read fast enough")
    }
}
