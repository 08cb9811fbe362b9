//! One host: the command that carries its stream, and whether that can be believed now.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::HostsConfig;
use crate::clock::time_of_day_ns;
use crate::protocol::{self, StreamRequest, ToHost};
use crate::receiver::{Received, Receiver, Shared, StreamEnd};
use hsatop_event::text;
use hsatop_model::cluster::{HostReport, Unseen};
use hsatop_store::ChunkWriter;

const LONGEST_COMPLAINT: u64 = 400;

pub(crate) struct RemoteHost {
    pub(crate) name: String,
    child: Child,
    link: Arc<Link>,
}

#[derive(Default)]
struct Link {
    /// `None` once the host has been asked to end.
    input: Mutex<Option<ChildStdin>>,
    shared: Shared,
}

impl Link {
    /// It never waits. A line is short, so a full pipe takes none of it.
    fn send(&self, message: &ToHost) {
        if let Some(input) = &mut *self.input.lock().unwrap_or_else(PoisonError::into_inner) {
            let _ = input.write_all(&protocol::encode(message));
        }
    }

    fn ping(&self) {
        let offset = self.shared.lock().round_trips.offset();
        let sent_ns = time_of_day_ns();
        self.send(&ToHost::Ping { sent_ns, offset });
    }

    fn note_complaints(&self, errors: impl Read) {
        let (mut errors, mut line) = (BufReader::new(errors), Vec::new());
        while (errors
            .by_ref()
            .take(LONGEST_COMPLAINT)
            .read_until(b'\n', &mut line))
        .is_ok_and(|it| it > 0)
        {
            let text = String::from_utf8_lossy(&line);
            let complaint = &mut self.shared.lock().complaint;
            if !text.trim().is_empty() && complaint.len() as u64 <= LONGEST_COMPLAINT {
                *complaint = format!("{complaint} {}", text.trim())
                    .trim_start()
                    .to_owned();
            }
            line.clear();
        }
    }
}

impl RemoteHost {
    pub(crate) fn start(name: &str, config: &HostsConfig) -> Result<Self> {
        let mut command = config.launcher.command(name)?;
        // In a group of its own, Ctrl-C does not cut the stream before its end has come.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let program = command.get_program().to_string_lossy().into_owned();
        let mut child = (command.spawn()).with_context(|| {
            format!("cannot run {program}: install it, or give --via another command")
        })?;
        let pipes = (child.stdin.take())
            .zip(child.stdout.take())
            .zip(child.stderr.take());
        let host = Self {
            name: name.to_owned(),
            child,
            link: Arc::default(),
        };
        let ((input, output), errors) = pipes.context("it has no pipes")?;
        rustix::io::ioctl_fionbio(&input, true)?;
        *host
            .link
            .input
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Some(input);
        host.send(&ToHost::Request(StreamRequest {
            name: Some(name.to_owned()),
            ..config.request.clone()
        }));
        host.ping();

        let link = Arc::clone(&host.link);
        thread::Builder::new()
            .name("errors".into())
            .spawn(move || link.note_complaints(errors))?;
        let (link, file) = (Arc::clone(&host.link), config.file_of(name));
        thread::Builder::new()
            .name("stream".into())
            .spawn(move || {
                let receiver = Receiver {
                    shared: &link.shared,
                    create_file: file
                        .map(|(path, options)| move || ChunkWriter::create(&path, options)),
                    ping: &|| link.ping(),
                };
                receiver.run(output);
            })?;
        Ok(host)
    }

    pub(crate) fn send(&self, message: &ToHost) {
        self.link.send(message);
    }

    pub(crate) fn ping(&self) {
        self.link.ping();
    }

    pub(crate) fn received(&self) -> impl std::ops::DerefMut<Target = Received> {
        self.link.shared.lock()
    }

    /// It then leaves its processes, and sends its last events.
    pub(crate) fn ask_to_end(&self) {
        self.link
            .input
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
    }

    /// `None` while it is in view. It may be `patience` since it last sent anything.
    pub(crate) fn unseen(&self, patience: Duration) -> Option<Unseen> {
        let received = self.received();
        let complaint = match received.complaint.as_str() {
            "" => String::new(),
            said => format!(": {}", without_name(said, &self.name)),
        };
        let (reason, may_return) = match (&received.end, received.last_chunk) {
            (Some(StreamEnd::Whole), _) if received.last_chunk.is_none() => return None,
            (Some(StreamEnd::Whole), Some(last)) if last.elapsed() < patience => return None,
            (Some(StreamEnd::Whole), _) => ("hsatop has ended there".to_owned(), false),
            (Some(StreamEnd::Failed(error)), _) => (error.clone(), false),
            (Some(StreamEnd::Garbled), _) => {
                ("it sent what is not this hsatop's stream".to_owned(), false)
            }
            (Some(StreamEnd::Cut), _) if !received.has_greeted => {
                (format!("hsatop did not start there{complaint}"), false)
            }
            (Some(StreamEnd::Cut), _) => (format!("its stream has stopped{complaint}"), false),
            (None, None) => ("it has not answered yet".to_owned(), true),
            (None, Some(last)) => (why_stale(last.elapsed(), lag(&received), patience)?, true),
        };
        Some(Unseen { reason, may_return })
    }

    pub(crate) fn report(&self, patience: Duration) -> HostReport {
        let (unseen, received) = (self.unseen(patience), self.received());
        let mut snapshot =
            (received.last_chunk).map(|_| received.model.snapshot_of_one_among_many());
        if let Some(snapshot) = &mut snapshot {
            // A host cannot speak under another's name.
            snapshot.host.hostname.clone_from(&self.name);
        }
        HostReport {
            name: self.name.clone(),
            unseen,
            snapshot,
        }
    }

    /// srun has yet to tell Slurm that its step is over.
    pub(crate) fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }
}

/// How old its newest event is at the least, if its clock has been compared with ours.
fn lag(received: &Received) -> Option<Duration> {
    let offset = received.round_trips.offset()?;
    let lag_ns = i128::from(time_of_day_ns())
        - received.model.time_of_day_ns()?
        - i128::from(offset.offset_ns)
        - i128::from(offset.error_ns);
    Some(Duration::from_nanos(lag_ns.try_into().ok()?))
}

/// Events are older than the chunk that brought them, so a host that is cut off is too far behind
/// before it has been silent for too long. The reason is whichever makes up most of the lag.
fn why_stale(silence: Duration, lag: Option<Duration>, patience: Duration) -> Option<String> {
    let lag = lag.unwrap_or_default().max(silence);
    (lag > patience).then(|| match silence > patience.min(lag / 2) {
        true => "it has fallen silent".to_owned(),
        false => {
            let patience = text::duration(patience.as_nanos() as u64);
            format!("its stream is over {patience} behind")
        }
    })
}

fn without_name(text: &str, name: &str) -> String {
    let in_name = |letter: char| letter.is_alphanumeric() || "-_.".contains(letter);
    let replace = |part: &str| match part.strip_prefix(name) {
        Some(rest) if !rest.contains(in_name) => format!("HOST{rest}"),
        _ => part.to_owned(),
    };
    text.split_inclusive(|letter| !in_name(letter))
        .map(replace)
        .collect()
}

impl Drop for RemoteHost {
    fn drop(&mut self) {
        self.ask_to_end();
        // Until it has been waited for, its number cannot be another's.
        if !self.has_exited() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::TERM);
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::CONT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_is_cut_off_is_never_said_to_be_slow() {
        let ms = Duration::from_millis;
        let why = |silence, lag: Option<u64>| why_stale(ms(silence), lag.map(ms), ms(4200));
        let (silent, slow) = ("it has fallen silent", "its stream is over 4.20 s behind");
        assert_eq!(why(4000, Some(4100)), None);
        assert_eq!(why(4000, None), None);
        assert_eq!(why(4150, Some(4250)).unwrap(), silent);
        assert_eq!(why(4250, None).unwrap(), silent);
        assert_eq!(why(4250, Some(60_000)).unwrap(), silent);
        assert_eq!(why(100, Some(4250)).unwrap(), slow);
    }
}
