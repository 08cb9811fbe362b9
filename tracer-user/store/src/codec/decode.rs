//! From a chunk's body to events. The body is untrusted: `None` means that it is malformed.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::columns::{CodecColumn, Coder, ColumnReader};
use super::origins::OriginDecoder;
use super::predict::{self, FormState, Numbers, Predictor};
use super::{Form, JSON_EVENT, MAX_OPERANDS, SAME_SHAPE};
use crate::EventSink;
use hsatop_event::description::{Packed, PackedKind};
use hsatop_event::{Dispatch, Event, Kernel, Origin, Shape, Submit, Timing};

/// Kernels by their definitions, which each chunk repeats.
#[derive(Default)]
pub struct KernelCache {
    kernels: FxHashMap<Box<[u8]>, Arc<Kernel>>,
    bytes: usize,
}

/// A cache is no part of a reader's position, so a copy starts empty.
impl Clone for KernelCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl KernelCache {
    const MAX_BYTES: usize = 16 << 20;

    #[cold]
    fn get(&mut self, definition: &[u8]) -> Option<Arc<Kernel>> {
        if let Some(known) = self.kernels.get(definition) {
            return Some(known.clone());
        }
        if self.bytes > Self::MAX_BYTES {
            *self = Self::default();
        }
        let kernel: Arc<Kernel> = serde_json::from_slice(definition).ok()?;
        self.bytes += definition.len();
        self.kernels.insert(definition.into(), kernel.clone());
        Some(kernel)
    }
}

struct KernelState {
    /// The kernel's last dispatch, which is changed in place to make the next.
    dispatch: Dispatch,
    duration_ns: u64,
}

pub struct EventDecoder<'a> {
    source: ColumnReader<'a>,
    cache: &'a mut KernelCache,
    predictor: Predictor,
    forms: Vec<(Form, FormState)>,
    kernels: Vec<KernelState>,
    shapes: Vec<Shape>,
    origins: OriginDecoder,
    /// Events that were skipped, being of kinds that a later hsatop added.
    pub unknown: u64,
}

impl<'a> EventDecoder<'a> {
    pub fn new(body: &'a [u8], cache: &'a mut KernelCache) -> Option<Self> {
        Some(Self {
            source: ColumnReader::new(body)?,
            cache,
            predictor: Predictor::default(),
            forms: Vec::new(),
            kernels: Vec::new(),
            shapes: Vec::new(),
            origins: OriginDecoder::default(),
            unknown: 0,
        })
    }

    /// The events that are lines of JSON, without the cost of the others.
    pub fn rare_lines(mut self) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || self.source.line(CodecColumn::Events))
    }

    /// Gives the next event or two to `sink`, and says how many.
    #[inline(always)]
    pub fn next(&mut self, sink: &mut impl EventSink) -> Option<u32> {
        let form = match self.source.number(CodecColumn::Form, 0) {
            JSON_EVENT => return self.rare(sink).map(|()| 1),
            id => id as usize - 1,
        };
        if form == self.forms.len() {
            self.define_form()?;
        }
        match self.forms.get(form)?.0.of {
            PackedKind::Dispatch(timing) => self.dispatch::<false>(form, timing, sink).map(|()| 1),
            PackedKind::Launch(timing) => self.dispatch::<true>(form, timing, sink).map(|()| 2),
            PackedKind::Submit => self.submit(form, sink).map(|()| 1),
            _ => self.other(form, sink).map(|()| 1),
        }
    }

    #[inline(never)]
    fn rare(&mut self, sink: &mut impl EventSink) -> Option<()> {
        let line = self
            .source
            .line(CodecColumn::Events)
            .filter(|_| !self.source.overrun)?;
        match serde_json::from_slice(line) {
            Ok(event) => sink.event(event),
            Err(_) => self.unknown += 1,
        }
        Some(())
    }

    #[inline(always)]
    fn dispatch<const IS_LAUNCH: bool>(
        &mut self,
        form: usize,
        timing: Timing,
        sink: &mut impl EventSink,
    ) -> Option<()> {
        let kernel = self.kernel()?;
        let KernelState {
            dispatch: it,
            duration_ns,
        } = &mut self.kernels[kernel];
        let (form, state) = &mut self.forms[form];
        let (predictor, source, unknown) =
            (&mut self.predictor, &mut self.source, Numbers::default());
        let numbers = match IS_LAUNCH {
            true => predictor.launch(source, form, state, duration_ns, unknown),
            false => predictor.dispatch(source, form, state, duration_ns, unknown),
        };
        (it.gpu, it.queue, it.tid, it.timing) = (form.gpu, form.queue, form.tid, timing);
        it.untimed_reason = form.untimed_reason;
        it.origin = match form.origin {
            true => self.origins.next(source, &mut state.origin)?,
            false => Origin::default(),
        };
        (it.index, it.submit_ns) = (numbers.index, numbers.begin_ns);
        (it.start_ns, it.end_ns, it.correlation) = optional(form, &numbers);
        (!self.source.overrun).then(|| {
            sink.dispatch(numbers.time_ns, form.pid, it);
            if IS_LAUNCH {
                sink.submit(numbers.time_ns, form.pid, &it.own_submit());
            }
        })
    }

    #[inline(always)]
    fn submit(&mut self, form: usize, sink: &mut impl EventSink) -> Option<()> {
        let (form, state) = &mut self.forms[form];
        let numbers = self
            .predictor
            .submit(&mut self.source, form, state, Numbers::default());
        let (start_ns, end_ns, signal) = optional(form, &numbers);
        let submit = Submit {
            gpu: form.gpu,
            queue: form.queue,
            first_index: numbers.index,
            packets: numbers.amount as u32,
            tid: form.tid,
            submit_ns: numbers.begin_ns,
            start_ns,
            end_ns,
            signal,
        };
        (!self.source.overrun).then(|| sink.submit(numbers.time_ns, form.pid, &submit))
    }

    #[inline(never)]
    fn other(&mut self, form: usize, sink: &mut impl EventSink) -> Option<()> {
        let ((form, state), source) = (&mut self.forms[form], &mut self.source);
        let numbers = self
            .predictor
            .other(source, form, state, Numbers::default());
        let mut operands = [0; MAX_OPERANDS];
        let operands = operands.get_mut(..form.of.operands().into())?;
        for (position, operand) in operands.iter_mut().enumerate() {
            *operand = state.operand(source, position, 0);
        }
        let origin = match form.origin {
            true => Some(self.origins.next(source, &mut state.origin)?),
            false => None,
        };
        if source.overrun {
            return None;
        }
        let (start_ns, end_ns, link) = optional(form, &numbers);
        let packed = Packed {
            pattern: form.of.clone(),
            tid: form.tid,
            gpu: form.gpu,
            queue: form.queue,
            index: numbers.index,
            amount: numbers.amount,
            link,
            begin_ns: numbers.begin_ns,
            start_ns,
            end_ns,
            operands,
            origin: origin.as_ref(),
        };
        match packed.unpack() {
            Some(kind) => sink.event(Event::of_process(numbers.time_ns, form.pid, kind)),
            None => self.unknown += 1,
        }
        Some(())
    }

    #[cold]
    fn define_form(&mut self) -> Option<()> {
        let form = Form::parse(self.source.line(CodecColumn::Definitions)?)?;
        let state = self.predictor.state_of(&form);
        self.forms.push((form, state));
        Some(())
    }

    #[cold]
    fn define_kernel(&mut self) -> Option<()> {
        let kernel = self
            .cache
            .get(self.source.line(CodecColumn::Definitions)?)?;
        let dispatch = Dispatch {
            kernel,
            ..Dispatch::default()
        };
        self.kernels.push(KernelState {
            dispatch,
            duration_ns: 0,
        });
        Some(())
    }

    /// Reads a dispatch's kernel and shape, and returns the kernel's id.
    #[inline(always)]
    fn kernel(&mut self) -> Option<usize> {
        let id = self.source.number(CodecColumn::Kernel, 0) as usize;
        if id == self.kernels.len() {
            self.define_kernel()?;
        }
        let state = self.kernels.get_mut(id)?;
        let shape_id = self.source.number(CodecColumn::Shape, 0);
        if shape_id != SAME_SHAPE {
            let shape = shape_id as usize - 1;
            if shape == self.shapes.len() {
                self.shapes
                    .push(predict::shape(&mut self.source, Shape::default()));
            }
            state.dispatch.shape = *self.shapes.get(shape)?;
        }
        Some(id)
    }
}

/// The start, the end and the link, if the form has them.
#[inline(always)]
fn optional(form: &Form, numbers: &Numbers) -> (Option<u64>, Option<u64>, Option<u64>) {
    (
        form.timed.then_some(numbers.start_ns),
        form.timed.then_some(numbers.end_ns),
        form.linked.then_some(numbers.link),
    )
}
