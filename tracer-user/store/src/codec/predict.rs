//! What each number of a frequent event is expected to be.
//!
//! Each function passes an event's numbers through a [`Coder`] and returns them. When decoding,
//! the values given to it are placeholders.

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};

use rustc_hash::FxHashMap;

use super::columns::{CodecColumn, Coder};
use super::origins::LatestIds;
use super::{Form, MAX_OPERANDS};
use hsatop_event::description::PackedKind;
use hsatop_event::{Pid, Shape};

/// The numbers of one event. Those that its form lacks are 0.
#[derive(Clone, Copy, Default)]
pub struct Numbers {
    pub time_ns: u64,
    pub index: u64,
    /// The packets of a submit, the bytes of a copy or the result of a call.
    pub amount: u64,
    /// When it was submitted or called.
    pub begin_ns: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    pub link: u64,
}

impl Numbers {
    #[inline(always)]
    pub fn usual_time_ns(&self, timed: bool) -> u64 {
        if timed { self.end_ns } else { self.begin_ns }
    }
}

/// What the events of one form have in common with the last one.
pub struct FormState {
    sequence: usize,
    amount: u64,
    duration_ns: u64,
    link: u64,
    operands: [u64; MAX_OPERANDS],
    pub origin: LatestIds,
}

impl FormState {
    pub fn operand(&mut self, coder: &mut impl Coder, position: usize, value: u64) -> u64 {
        coder.follow(CodecColumn::Operand, &mut self.operands[position], value)
    }
}

/// A dispatch or a submit whose counterpart, which repeats its times, may yet come.
#[derive(Clone, Copy)]
struct Awaiting {
    index: u64,
    begin_ns: u64,
    span: Option<(u64, u64)>,
}

/// One queue's packets, or one thread's calls and copies.
#[derive(Default)]
struct Sequence {
    packets: Latest,
    submits: Latest,
    awaiting_dispatches: VecDeque<Awaiting>,
    awaiting_submits: VecDeque<Awaiting>,
}

#[derive(Default)]
struct Latest {
    next_index: u64,
    begin_ns: u64,
    end_ns: u64,
}

impl Latest {
    /// Codes the times, which are expected to be the `counterpart`'s or else to follow the last.
    #[inline(always)]
    fn times(
        &mut self,
        coder: &mut impl Coder,
        timed: bool,
        counterpart: Option<Awaiting>,
        last_duration_ns: &mut u64,
        numbers: &mut Numbers,
    ) {
        self.begin_ns = counterpart.map_or(self.begin_ns, |other| other.begin_ns);
        numbers.begin_ns = coder.follow(CodecColumn::Submit, &mut self.begin_ns, numbers.begin_ns);
        if !timed {
            return;
        }
        let (start_ns, duration_ns) = match counterpart.and_then(|other| other.span) {
            Some((start_ns, end_ns)) => (start_ns, end_ns.wrapping_sub(start_ns)),
            None => (self.end_ns.max(numbers.begin_ns), *last_duration_ns),
        };
        let actual_ns = numbers.end_ns.wrapping_sub(numbers.start_ns);
        numbers.start_ns = coder.near(CodecColumn::Start, start_ns, numbers.start_ns);
        *last_duration_ns = coder.near(CodecColumn::Duration, duration_ns, actual_ns);
        numbers.end_ns = numbers.start_ns.wrapping_add(*last_duration_ns);
        self.end_ns = numbers.end_ns;
    }
}

impl Sequence {
    #[inline(always)]
    fn dispatch(
        &mut self,
        coder: &mut impl Coder,
        timed: bool,
        last_duration_ns: &mut u64,
        numbers: &mut Numbers,
    ) {
        self.packet_index(coder, numbers);
        let mut submit = None;
        while let Some(next) = self
            .awaiting_submits
            .pop_front_if(|next| next.index <= numbers.index)
        {
            submit = Some(next);
        }
        self.packets
            .times(coder, timed, submit, last_duration_ns, numbers);
        if submit.is_none() {
            self.awaiting_dispatches.push_back(awaiting(numbers, timed));
        }
    }

    #[inline(always)]
    fn submit(
        &mut self,
        coder: &mut impl Coder,
        timed: bool,
        state: &mut FormState,
        numbers: &mut Numbers,
    ) {
        numbers.index = coder.near(CodecColumn::Index, self.submits.next_index, numbers.index);
        numbers.amount = coder.follow(CodecColumn::Operand, &mut state.amount, numbers.amount);
        let next_index = numbers.index.wrapping_add(numbers.amount);
        self.submits.next_index = next_index;

        let mut batch: Option<Awaiting> = None;
        while let Some(next) = self
            .awaiting_dispatches
            .pop_front_if(|next| next.index < next_index)
        {
            if next.index >= numbers.index {
                let first = batch.get_or_insert(next);
                first.span = first
                    .span
                    .zip(next.span)
                    .map(|(first, last)| (first.0, last.1));
            }
        }
        self.submits
            .times(coder, timed, batch, &mut state.duration_ns, numbers);
        if batch.is_none() {
            self.awaiting_submits
                .push_back(awaiting(numbers, timed && numbers.amount == 1));
        }
    }

    #[inline(always)]
    fn packet_index(&mut self, coder: &mut impl Coder, numbers: &mut Numbers) {
        numbers.index = coder.near(CodecColumn::Index, self.packets.next_index, numbers.index);
        self.packets.next_index = numbers.index.wrapping_add(1);
    }
}

#[inline(always)]
fn awaiting(numbers: &Numbers, with_span: bool) -> Awaiting {
    Awaiting {
        index: numbers.index,
        begin_ns: numbers.begin_ns,
        span: with_span.then_some((numbers.start_ns, numbers.end_ns)),
    }
}

/// A process, a queue and, but for dispatches and submits, a thread and a kind.
type SequenceKey = (Pid, u64, Option<(Pid, Discriminant<PackedKind>)>);

/// The state that both directions keep through one chunk.
#[derive(Default)]
pub struct Predictor {
    sequences: Vec<Sequence>,
    sequence_ids: FxHashMap<SequenceKey, usize>,
    own_time_ns: u64,
}

impl Predictor {
    pub fn state_of(&mut self, form: &Form) -> FormState {
        // A submit is predicted from its dispatches, and they from it.
        let key = match form.of {
            PackedKind::Dispatch(_) | PackedKind::Launch(_) | PackedKind::Submit => {
                (form.pid, form.queue, None)
            }
            ref other => (form.pid, form.queue, Some((form.tid, discriminant(other)))),
        };
        let sequence = *self.sequence_ids.entry(key).or_insert(self.sequences.len());
        if sequence == self.sequences.len() {
            self.sequences.push(Sequence::default());
        }
        FormState {
            sequence,
            amount: 0,
            duration_ns: 0,
            link: 0,
            operands: [0; MAX_OPERANDS],
            origin: LatestIds::default(),
        }
    }

    /// `kernel_duration_ns` is how long its kernel took last.
    #[inline(always)]
    pub fn dispatch(
        &mut self,
        coder: &mut impl Coder,
        form: &Form<impl Sized>,
        state: &mut FormState,
        kernel_duration_ns: &mut u64,
        mut numbers: Numbers,
    ) -> Numbers {
        self.sequences[state.sequence].dispatch(
            coder,
            form.timed,
            kernel_duration_ns,
            &mut numbers,
        );
        self.link_and_time(coder, form, state, numbers)
    }

    /// As [`Self::dispatch`], for one that has no counterpart to wait for.
    #[inline(always)]
    pub fn launch(
        &mut self,
        coder: &mut impl Coder,
        form: &Form<impl Sized>,
        state: &mut FormState,
        kernel_duration_ns: &mut u64,
        mut numbers: Numbers,
    ) -> Numbers {
        let sequence = &mut self.sequences[state.sequence];
        sequence.packet_index(coder, &mut numbers);
        sequence.submits.next_index = sequence.packets.next_index;
        (sequence.packets).times(coder, form.timed, None, kernel_duration_ns, &mut numbers);
        self.link_and_time(coder, form, state, numbers)
    }

    #[inline(always)]
    pub fn submit(
        &mut self,
        coder: &mut impl Coder,
        form: &Form<impl Sized>,
        state: &mut FormState,
        mut numbers: Numbers,
    ) -> Numbers {
        self.sequences[state.sequence].submit(coder, form.timed, state, &mut numbers);
        self.link_and_time(coder, form, state, numbers)
    }

    /// Any kind but a dispatch or a submit.
    pub fn other(
        &mut self,
        coder: &mut impl Coder,
        form: &Form<impl Sized>,
        state: &mut FormState,
        mut numbers: Numbers,
    ) -> Numbers {
        let sequence = &mut self.sequences[state.sequence];
        sequence.packet_index(coder, &mut numbers);
        numbers.amount = coder.follow(CodecColumn::Operand, &mut state.amount, numbers.amount);
        sequence.packets.times(
            coder,
            form.timed,
            None,
            &mut state.duration_ns,
            &mut numbers,
        );
        self.link_and_time(coder, form, state, numbers)
    }

    #[inline(always)]
    fn link_and_time(
        &mut self,
        coder: &mut impl Coder,
        form: &Form<impl Sized>,
        state: &mut FormState,
        mut numbers: Numbers,
    ) -> Numbers {
        if form.linked {
            numbers.link = coder.follow(CodecColumn::Link, &mut state.link, numbers.link);
        }
        numbers.time_ns = if form.own_time {
            coder.follow(CodecColumn::Time, &mut self.own_time_ns, numbers.time_ns)
        } else {
            numbers.usual_time_ns(form.timed)
        };
        numbers
    }
}

pub fn shape(coder: &mut impl Coder, shape: Shape) -> Shape {
    let mut code = |value: u32| coder.number(CodecColumn::ShapeDefinitions, value.into()) as u32;
    Shape {
        grid: shape.grid.map(&mut code),
        workgroup: shape.workgroup.map(|size| code(size.into()) as u16),
        lds_bytes: code(shape.lds_bytes),
        scratch_bytes: code(shape.scratch_bytes),
    }
}
