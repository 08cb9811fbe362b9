//! From events to a chunk's body.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::columns::{Coder, Column, Sink};
use super::predict::{self, Lane, Numbers, Predictor};
use super::{Form, JSON_EVENT, MAX_OPERANDS, SAME_SHAPE, Subject};
use hsatop_event::{Dispatch, Event, Kernel, Kind, Loss, Registers, Shape};

/// A larger event is replaced by a loss, so that no chunk outgrows what readers accept.
const MAX_JSON_BYTES: usize = 8 << 20;

struct KernelState {
    kernel: Arc<Kernel>,
    shape: Option<Shape>,
    duration_ns: u64,
}

#[derive(Default)]
pub struct Encoder {
    sink: Sink,
    predictor: Predictor,
    forms: Forms,
    kernels: Kernels,
}

#[derive(Default)]
struct Forms {
    defined: Vec<Lane>,
    places: FxHashMap<Form, usize>,
    /// For each hash of a [`Form::digest`], the last digest that had it, and its place. It spares
    /// the commonest events the map.
    latest: [[([u64; 3], usize); 32]; 2],
}

impl Forms {
    /// Writes the form's id, after defining it if it is new.
    #[inline(always)]
    fn push(&mut self, sink: &mut Sink, predictor: &mut Predictor, form: &Form) -> &mut Lane {
        let digest = form.digest();
        let sum = digest.map_or(0, |[a, b, c]| a ^ b.rotate_left(20) ^ c.rotate_left(40));
        let hash = (sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize;
        let (latest, mut place) = self.latest.as_flattened()[hash];
        let differs =
            |[a, b, c]: [u64; 3]| (a ^ latest[0]) | (b ^ latest[1]) | (c ^ latest[2]) != 0;
        if digest.is_none_or(differs) {
            place = self.find(
                sink,
                predictor,
                Form {
                    of: form.of.clone(),
                    ..*form
                },
            );
            if let Some(digest) = digest {
                self.latest.as_flattened_mut()[hash] = (digest, place);
            }
        }
        sink.number(Column::Form, place as u64 + 1);
        &mut self.defined[place]
    }

    #[inline(never)]
    fn find(&mut self, sink: &mut Sink, predictor: &mut Predictor, form: Form) -> usize {
        *self.places.entry(form).or_insert_with_key(|form| {
            define(sink, form);
            self.defined.push(predictor.lane(form));
            self.defined.len() - 1
        })
    }
}

#[derive(Default)]
struct Kernels {
    states: Vec<KernelState>,
    places: FxHashMap<(u64, Option<Registers>), usize>,
    /// For each hash, the last kernel that had it. It spares most dispatches the map.
    latest: [[u16; 32]; 32],
    shapes: FxHashMap<Shape, u64>,
}

impl Encoder {
    #[inline(always)]
    pub fn push(&mut self, event: &Event) {
        let (sink, predictor) = (&mut self.sink, &mut self.predictor);
        // Splitting within each arm lets the compiler specialise it for the two commonest kinds.
        match &event.kind {
            Kind::Dispatch(dispatch) if let Some((form, numbers)) = split(event) => {
                let lane = self.forms.push(sink, predictor, &form);
                let duration_ns = self.kernels.push(sink, dispatch);
                predictor.dispatch(sink, &form, lane, duration_ns, numbers);
            }
            Kind::Submit(_) if let Some((form, numbers)) = split(event) => {
                let lane = self.forms.push(sink, predictor, &form);
                predictor.submit(sink, &form, lane, numbers);
            }
            _ => self.push_other(event),
        }
    }

    /// Writes the two as one, if they are a dispatch and its own submit. That is how most come.
    #[inline(always)]
    pub fn push_launch(&mut self, first: &Event, second: &Event) -> bool {
        let (Kind::Dispatch(dispatch), Kind::Submit(submit)) = (&first.kind, &second.kind) else {
            return false;
        };
        let is_launch = (first.time_ns, first.pid) == (second.time_ns, second.pid)
            && *submit == dispatch.lone_submit();
        let Some((mut form, numbers)) = split(first).filter(|_| is_launch) else {
            return false;
        };
        form.of = Subject::Launch(dispatch.timing);
        let (sink, predictor) = (&mut self.sink, &mut self.predictor);
        let lane = self.forms.push(sink, predictor, &form);
        let duration_ns = self.kernels.push(sink, dispatch);
        predictor.launch(sink, &form, lane, duration_ns, numbers);
        true
    }

    #[inline(never)]
    fn push_other(&mut self, event: &Event) {
        let Some((form, numbers)) = split(event) else {
            return self.push_json(event);
        };
        let sink = &mut self.sink;
        let lane = self.forms.push(sink, &mut self.predictor, &form);
        self.predictor.other(sink, &form, lane, numbers);
        let operands = match &event.kind {
            Kind::Barrier(barrier) => &barrier.waits_for[..],
            Kind::Call(call) => &call.arguments,
            _ => &[],
        };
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
        self.forms = Forms::default();
        self.kernels = Kernels::default();
        self.sink.take()
    }
}

impl Kernels {
    /// Writes the kernel and the shape, and returns how long that kernel took last.
    #[inline(always)]
    fn push(&mut self, sink: &mut Sink, dispatch: &Dispatch) -> &mut u64 {
        let kernel = &dispatch.kernel;
        let hash = kernel.key() as usize % self.latest.as_flattened().len();
        let mut place = usize::from(self.latest.as_flattened()[hash]);
        if !(self.states.get(place)).is_some_and(|known| Arc::ptr_eq(&known.kernel, kernel)) {
            place = self.find(sink, kernel);
            self.latest.as_flattened_mut()[hash] = place as u16;
        }
        let state = &mut self.states[place];
        sink.number(Column::Kernel, place as u64);

        let mut shape_id = SAME_SHAPE;
        if state.shape.as_ref() != Some(&dispatch.shape) {
            state.shape = Some(dispatch.shape);
            let next_id = self.shapes.len() as u64 + 1;
            shape_id = *self.shapes.entry(dispatch.shape).or_insert_with(|| {
                predict::shape(sink, dispatch.shape);
                next_id
            });
        }
        sink.number(Column::Shape, shape_id);
        &mut state.duration_ns
    }

    #[inline(never)]
    fn find(&mut self, sink: &mut Sink, kernel: &Arc<Kernel>) -> usize {
        let is_it = |known: &Arc<Kernel>| Arc::ptr_eq(known, kernel) || known == kernel;
        match self.places.get(&(kernel.key(), kernel.registers)) {
            Some(&place) if is_it(&self.states[place].kernel) => place,
            _ => self.introduce(sink, kernel),
        }
    }

    #[cold]
    fn introduce(&mut self, sink: &mut Sink, kernel: &Arc<Kernel>) -> usize {
        define(sink, kernel);
        self.places
            .insert((kernel.key(), kernel.registers), self.states.len());
        self.states.push(KernelState {
            kernel: kernel.clone(),
            shape: None,
            duration_ns: 0,
        });
        self.states.len() - 1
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
        untimed_reason: match &event.kind {
            Kind::Dispatch(it) => it.untimed_reason,
            _ => None,
        },
    };
    (start_ns.is_some() == timed).then_some((form, numbers))
}
