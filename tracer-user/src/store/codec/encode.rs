//! From events to a chunk's body.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::columns::{Coder, Column, Sink};
use super::predict::{self, Lane, Numbers, Predictor};
use super::{Form, JSON_EVENT, MAX_OPERANDS, SAME_SHAPE, Subject};
use crate::event::{Dispatch, Event, Kernel, Kind, Loss, Registers, Shape};

/// A larger event is replaced by a loss, so that no chunk outgrows what readers accept.
const MAX_JSON_BYTES: usize = 8 << 20;

struct KernelState {
    kernel: Arc<Kernel>,
    id: u64,
    shape: Option<Shape>,
    duration_ns: u64,
}

#[derive(Default)]
pub struct Encoder {
    sink: Sink,
    predictor: Predictor,
    forms: FxHashMap<Form, (u64, Lane)>,
    kernels: Kernels,
}

#[derive(Default)]
struct Kernels {
    states: FxHashMap<(u64, Option<Registers>), KernelState>,
    defined: u64,
    shapes: FxHashMap<Shape, u64>,
}

impl Encoder {
    pub fn push(&mut self, event: &Event) {
        let Some((form, numbers)) = split(event) else {
            return self.push_json(event);
        };
        let sink = &mut self.sink;
        let (id, lane) = match self.forms.get_mut(&form) {
            Some(known) => known,
            None => {
                define(sink, &form);
                let new = (self.forms.len() as u64 + 1, self.predictor.lane(&form));
                self.forms.entry(form.clone()).or_insert(new)
            }
        };
        sink.number(Column::Form, *id);
        let (kernel_duration_ns, operands) = match &event.kind {
            Kind::Dispatch(dispatch) => (self.kernels.push(sink, dispatch), &[][..]),
            Kind::Barrier(barrier) => (&mut 0, &barrier.waits_for[..]),
            Kind::Call(call) => (&mut 0, &call.arguments[..]),
            _ => (&mut 0, &[][..]),
        };
        self.predictor
            .numbers(sink, &form, lane, kernel_duration_ns, numbers);
        for (position, &operand) in operands.iter().enumerate() {
            lane.operand(sink, position, operand);
        }
    }

    fn push_json(&mut self, event: &Event) {
        match serde_json::to_vec(event) {
            Ok(line) if line.len() <= MAX_JSON_BYTES => {
                self.sink.number(Column::Form, JSON_EVENT);
                self.sink.line(Column::Events, &line);
            }
            _ => self.push_json(&Event {
                kind: Kind::Loss(Loss::new("oversized_events", 1)),
                ..*event
            }),
        }
    }

    pub fn bytes(&self) -> usize {
        self.sink.bytes()
    }

    /// The body. The next event begins a new one, which depends on nothing in this.
    pub fn take(&mut self) -> Vec<u8> {
        self.predictor = Predictor::default();
        self.forms.clear();
        self.kernels.states.clear();
        self.kernels.shapes.clear();
        self.kernels.defined = 0;
        self.sink.take()
    }
}

impl Kernels {
    /// Writes the kernel and the shape, and returns how long that kernel took last.
    #[inline(always)]
    fn push(&mut self, sink: &mut Sink, dispatch: &Dispatch) -> &mut u64 {
        let kernel = &dispatch.kernel;
        let mut introduce = || {
            define(sink, kernel);
            self.defined += 1;
            KernelState {
                kernel: kernel.clone(),
                id: self.defined - 1,
                shape: None,
                duration_ns: 0,
            }
        };
        let state = self.states.entry((kernel.key(), kernel.registers));
        let state = state.or_insert_with(&mut introduce);
        if !Arc::ptr_eq(&state.kernel, kernel) && state.kernel != *kernel {
            *state = introduce();
        }
        sink.number(Column::Kernel, state.id);

        let mut shape_id = SAME_SHAPE;
        if state.shape.replace(dispatch.shape) != Some(dispatch.shape) {
            let next_id = self.shapes.len() as u64 + 1;
            shape_id = *self.shapes.entry(dispatch.shape).or_insert_with(|| {
                predict::shape(sink, dispatch.shape);
                next_id
            });
        }
        sink.number(Column::Shape, shape_id);
        &mut state.duration_ns
    }
}

#[cold]
fn define(sink: &mut Sink, definition: &impl Serialize) {
    // Forms and kernels hold only strings and integers, which always serialise.
    sink.line(
        Column::Definitions,
        &serde_json::to_vec(definition).unwrap_or_default(),
    );
}

/// The form and the numbers of a frequent event; `None` for one that goes as JSON.
#[inline(always)]
fn split(event: &Event) -> Option<(Form, Numbers)> {
    let count = |operands: &[u64]| (operands.len() <= MAX_OPERANDS).then_some(operands.len() as u8);
    let (of, (tid, gpu, queue), (index, amount, link), (begin_ns, start_ns, end_ns)) =
        match &event.kind {
            Kind::Dispatch(it) => (
                Subject::Dispatch(it.timing),
                (it.tid, it.gpu, it.queue),
                (it.index, 0, it.correlation),
                (it.submit_ns, it.start_ns, it.end_ns),
            ),
            Kind::Submit(it) => (
                Subject::Submit,
                (it.tid, it.gpu, it.queue),
                (it.first_index, it.packets.into(), it.signal),
                (it.submit_ns, it.start_ns, it.end_ns),
            ),
            Kind::Barrier(it) => (
                Subject::Barrier {
                    any: it.any,
                    signals: count(&it.waits_for)?,
                },
                (0, None, it.queue),
                (it.index, 0, it.signal),
                (it.submit_ns, None, None),
            ),
            Kind::Copy(it) => (
                Subject::Copy {
                    direction: it.direction,
                    destination_gpu: it.destination_gpu,
                },
                (it.tid, it.source_gpu, 0),
                (0, it.bytes, it.correlation),
                (it.submit_ns, it.start_ns, it.end_ns),
            ),
            Kind::Call(it) => (
                Subject::Call {
                    function: it.function.clone(),
                    arguments: count(&it.arguments)?,
                    status: it.status,
                    has_result: it.result.is_some(),
                },
                (it.tid, None, 0),
                (0, it.result.unwrap_or(0), it.correlation),
                (it.start_ns, it.end_ns.and(Some(it.start_ns)), it.end_ns),
            ),
            _ => return None,
        };
    let timed = end_ns.is_some();
    let numbers = Numbers {
        time_ns: event.time_ns,
        index,
        amount,
        begin_ns,
        start_ns: start_ns.unwrap_or(0),
        end_ns: end_ns.unwrap_or(0),
        link: link.unwrap_or(0),
    };
    let form = Form {
        pid: event.pid?,
        tid,
        gpu,
        queue,
        timed,
        linked: link.is_some(),
        own_time: event.time_ns != numbers.usual_time_ns(timed),
        of,
    };
    (start_ns.is_some() == timed).then_some((form, numbers))
}
