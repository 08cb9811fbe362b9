//! The steps of one process's attach and detach. Each that can wait is done by a task.

use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::source::inject::{AttachConfig, Attachment};
use crate::source::{Handover, HandoverStep, Message};
use hsatop_event::{Event, Pid, SECOND_NS};
use hsatop_system::clock::now_ns;
use hsatop_target::Task;

/// A step goes ahead if the probes have not answered by then: their thread may be stuck in a read.
const HANDOVER_LIMIT_NS: u64 = 5 * SECOND_NS;

pub(super) enum AttachState {
    Due {
        at_ns: u64,
        tries: u32,
    },
    /// The probes have been told that the hooks are about to go in.
    Announced {
        ticket: Ticket,
        tries: u32,
    },
    Joining {
        attempt: Attempt,
        tries: u32,
    },
    /// A detach was asked for while it was joining, which can take seconds.
    Cancelled(Attempt),
    Attached(Box<Attachment>),
    /// The probes have been told that the hooks are about to come out.
    Leaving(Box<Attachment>, Ticket),
    Detaching(Task<Vec<Event>>, AfterDetach),
    /// Refused, or detached on request: not tried again unasked.
    Left,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AfterDetach {
    /// The user asked for the detach.
    Stay,
    /// The user has asked for an attach since.
    Attach,
    /// The attach ended by itself, as at an exit or an exec.
    TreatAsNew,
}

impl AttachState {
    /// One whose ring is to be read.
    pub(super) fn attachment(&mut self) -> Option<&mut Attachment> {
        match self {
            Self::Attached(attachment) | Self::Leaving(attachment, _) => Some(attachment),
            _ => None,
        }
    }
}

/// Gives the attach's last events.
pub(super) fn detach(mut attachment: Box<Attachment>) -> Task<Vec<Event>> {
    attachment.begin_detach();
    Task::spawn(move || {
        let mut events = Vec::new();
        attachment.detach(&mut events);
        events
    })
}

/// An attach that is under way. If this is dropped, the library finds that we have gone.
pub(super) struct Attempt {
    task: Task<Result<Box<Attachment>>>,
    outcome: Option<Result<Box<Attachment>>>,
}

impl Attempt {
    pub(super) fn start(pid: Pid, config: AttachConfig) -> Self {
        Self {
            task: Task::spawn(move || Attachment::attach(pid, &config).map(Box::new)),
            outcome: None,
        }
    }

    pub(super) fn wait(&mut self, limit: Duration) {
        if self.outcome.is_none() {
            self.outcome = self.task.answer_within(limit);
        }
    }

    /// `None` until it has ended.
    pub(super) fn take_outcome(&mut self) -> Option<Result<Box<Attachment>>> {
        self.wait(Duration::ZERO);
        let panicked = || Err(anyhow!("hsatop failed while attaching"));
        (self.task.pending() == 0).then(|| self.outcome.take().unwrap_or_else(panicked))
    }
}

/// Stands for a handover whose answer is awaited.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    serial: u64,
    sent_ns: u64,
}

/// The messages to the probes, and how far those have answered.
#[derive(Default)]
pub(super) struct Handovers {
    pub(super) unsent: Vec<Message>,
    last_serial: u64,
    pub(super) answered_serial: u64,
}

impl Handovers {
    pub(super) fn send(&mut self, pid: Pid, step: HandoverStep) -> Ticket {
        self.last_serial += 1;
        let (serial, sent_ns) = (self.last_serial, now_ns());
        (self.unsent).push(Message::Handover(Handover { pid, step, serial }));
        Ticket { serial, sent_ns }
    }

    pub(super) fn is_done(&self, ticket: Ticket, now_ns: u64) -> bool {
        self.answered_serial >= ticket.serial || now_ns > ticket.sent_ns + HANDOVER_LIMIT_NS
    }
}
