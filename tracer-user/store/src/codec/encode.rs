//! From events to a chunk's body.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::columns::{CodecColumn, Coder, ColumnWriter};
use super::origins::OriginEncoder;
use super::predict::{self, FormState, Numbers, Predictor};
use super::{Form, JSON_EVENT, MAX_OPERANDS, SAME_SHAPE, WorkKind};
use hsatop_event::description::{Packed, StoredAs};
use hsatop_event::{Dispatch, Event, Kernel, Kind, Loss, Shape, Timing};

/// A larger event is replaced by a loss, so that no chunk outgrows what readers accept.
const MAX_JSON_BYTES: usize = 8 << 20;

struct KernelState {
    kernel: Arc<Kernel>,
    shape: Option<Shape>,
    duration_ns: u64,
}

#[derive(Default)]
pub struct EventEncoder {
    sink: ColumnWriter,
    predictor: Predictor,
    forms: Forms,
    kernels: Kernels,
    origins: OriginEncoder,
}

#[derive(Default)]
struct Forms {
    defined: Vec<FormState>,
    places: FxHashMap<Form, usize>,
    /// For each hash of a [`Form::digest`], the last digest that had it, and its place. It spares
    /// the commonest events the map.
    latest: [[([u64; 3], usize); 32]; 8],
}

impl Forms {
    /// Writes the form's id, after defining it if it is new.
    #[inline(always)]
    fn push(
        &mut self,
        sink: &mut ColumnWriter,
        predictor: &mut Predictor,
        form: &Form<WorkKind>,
    ) -> &mut FormState {
        let digest @ [a, b, c] = form.digest();
        let sum = a ^ b.rotate_left(20) ^ c.rotate_left(40);
        let hash = (sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize;
        let (latest, mut place) = self.latest.as_flattened()[hash];
        if (a ^ latest[0]) | (b ^ latest[1]) | (c ^ latest[2]) != 0 {
            place = self.find(sink, predictor, form.general());
            self.latest.as_flattened_mut()[hash] = (digest, place);
        }
        self.push_place(sink, place)
    }

    #[inline(always)]
    fn push_place(&mut self, sink: &mut ColumnWriter, place: usize) -> &mut FormState {
        sink.number(CodecColumn::Form, place as u64 + 1);
        &mut self.defined[place]
    }

    #[inline(never)]
    fn find(&mut self, sink: &mut ColumnWriter, predictor: &mut Predictor, form: Form) -> usize {
        *self.places.entry(form).or_insert_with_key(|form| {
            define(sink, form);
            self.defined.push(predictor.state_of(form));
            self.defined.len() - 1
        })
    }
}

#[derive(Default)]
struct Kernels {
    states: Vec<KernelState>,
    places: FxHashMap<u64, usize>,
    /// For each hash, the last kernel that had it. It spares most dispatches the map.
    latest: [[u16; 32]; 32],
    shapes: FxHashMap<Shape, u64>,
}

impl EventEncoder {
    #[inline(always)]
    pub fn push(&mut self, event: &Event) {
        let (sink, predictor) = (&mut self.sink, &mut self.predictor);
        // These two predict each other, and are so many that the compiler should specialise for them.
        if let Kind::Dispatch(dispatch) = &event.kind
            && let Some((form, numbers)) = split_dispatch(event, dispatch, WorkKind::Dispatch)
        {
            let state = self.forms.push(sink, predictor, &form);
            let duration_ns = self.kernels.push(sink, dispatch);
            predictor.dispatch(sink, &form, state, duration_ns, numbers);
            if form.origin {
                self.origins.push(sink, &mut state.origin, &dispatch.origin);
            }
        } else if let Kind::Submit(submit) = &event.kind
            && let Some((form, numbers)) = split(event, &submit.pack(), WorkKind::Submit)
        {
            let state = self.forms.push(sink, predictor, &form);
            predictor.submit(sink, &form, state, numbers);
        } else {
            self.push_other(event);
        }
    }

    /// Writes the two as one, if they are a dispatch and its own submit. That is how most come.
    #[inline(always)]
    pub fn push_launch(&mut self, first: &Event, second: &Event) -> bool {
        if (first.time_ns, first.pid) != (second.time_ns, second.pid) {
            return false;
        }
        let (Kind::Dispatch(dispatch), Kind::Submit(submit)) = (&first.kind, &second.kind) else {
            return false;
        };
        if *submit != dispatch.own_submit() {
            return false;
        }
        let Some((form, numbers)) = split_dispatch(first, dispatch, WorkKind::Launch) else {
            return false;
        };
        let (sink, predictor) = (&mut self.sink, &mut self.predictor);
        let state = self.forms.push(sink, predictor, &form);
        let duration_ns = self.kernels.push(sink, dispatch);
        predictor.launch(sink, &form, state, duration_ns, numbers);
        if form.origin {
            self.origins.push(sink, &mut state.origin, &dispatch.origin);
        }
        true
    }

    #[inline(never)]
    fn push_other(&mut self, event: &Event) {
        let mut packed = match event.kind.stored() {
            StoredAs::Packed(packed) => packed,
            StoredAs::Json | StoredAs::Bulk(_) => return self.push_json(event),
        };
        let (operands, origin) = (packed.operands, packed.origin);
        let kind = std::mem::take(&mut packed.pattern);
        let Some((form, numbers)) = split(event, &packed, kind) else {
            return self.push_json(event);
        };
        let sink = &mut self.sink;
        let place = self.forms.find(sink, &mut self.predictor, form.clone());
        let state = self.forms.push_place(sink, place);
        self.predictor.other(sink, &form, state, numbers);
        for (position, &operand) in operands.iter().enumerate() {
            state.operand(sink, position, operand);
        }
        if let Some(origin) = origin {
            self.origins.push(sink, &mut state.origin, origin);
        }
    }

    fn push_json(&mut self, event: &Event) {
        match serde_json::to_vec(event) {
            Ok(line) if line.len() <= MAX_JSON_BYTES => {
                self.sink.number(CodecColumn::Form, JSON_EVENT);
                self.sink.line(CodecColumn::Events, &line);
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
        self.origins = OriginEncoder::default();
        self.sink.take()
    }
}

impl Kernels {
    /// Writes the kernel and the shape, and returns how long that kernel took last.
    #[inline(always)]
    fn push(&mut self, sink: &mut ColumnWriter, dispatch: &Dispatch) -> &mut u64 {
        let kernel = &dispatch.kernel;
        let hash = kernel.key() as usize % self.latest.as_flattened().len();
        let mut place = usize::from(self.latest.as_flattened()[hash]);
        if !(self.states.get(place)).is_some_and(|known| Arc::ptr_eq(&known.kernel, kernel)) {
            place = self.find(sink, kernel);
            self.latest.as_flattened_mut()[hash] = place as u16;
        }
        let state = &mut self.states[place];
        sink.number(CodecColumn::Kernel, place as u64);

        let mut shape_id = SAME_SHAPE;
        if state.shape.as_ref() != Some(&dispatch.shape) {
            state.shape = Some(dispatch.shape);
            let next_id = self.shapes.len() as u64 + 1;
            shape_id = *self.shapes.entry(dispatch.shape).or_insert_with(|| {
                predict::shape(sink, dispatch.shape);
                next_id
            });
        }
        sink.number(CodecColumn::Shape, shape_id);
        &mut state.duration_ns
    }

    #[inline(never)]
    fn find(&mut self, sink: &mut ColumnWriter, kernel: &Arc<Kernel>) -> usize {
        let is_it = |known: &Arc<Kernel>| Arc::ptr_eq(known, kernel) || known == kernel;
        match self.places.get(&kernel.key()) {
            Some(&place) if is_it(&self.states[place].kernel) => place,
            _ => self.introduce(sink, kernel),
        }
    }

    #[cold]
    fn introduce(&mut self, sink: &mut ColumnWriter, kernel: &Arc<Kernel>) -> usize {
        define(sink, kernel);
        self.places.insert(kernel.key(), self.states.len());
        self.states.push(KernelState {
            kernel: kernel.clone(),
            shape: None,
            duration_ns: 0,
        });
        self.states.len() - 1
    }
}

#[cold]
fn define(sink: &mut ColumnWriter, definition: &impl Serialize) {
    // Forms and kernels hold only strings and integers, which always serialise.
    sink.line(
        CodecColumn::Definitions,
        &serde_json::to_vec(definition).unwrap_or_default(),
    );
}

#[inline(always)]
fn split_dispatch(
    event: &Event,
    dispatch: &Dispatch,
    kind: fn(Timing) -> WorkKind,
) -> Option<(Form<WorkKind>, Numbers)> {
    let (mut form, numbers) = split(event, &dispatch.pack(), kind(dispatch.timing))?;
    form.untimed_reason = dispatch.untimed_reason;
    Some((form, numbers))
}

/// The form and the numbers of a frequent event; `None` for an odd one, which goes as JSON.
#[inline(always)]
fn split<Of>(event: &Event, packed: &Packed, of: Of) -> Option<(Form<Of>, Numbers)> {
    let timed = packed.end_ns.is_some();
    let numbers = Numbers {
        time_ns: event.time_ns,
        index: packed.index,
        amount: packed.amount,
        begin_ns: packed.begin_ns,
        start_ns: packed.start_ns.unwrap_or(0),
        end_ns: packed.end_ns.unwrap_or(0),
        link: packed.link.unwrap_or(0),
    };
    let form = Form {
        pid: event.pid?,
        tid: packed.tid,
        gpu: packed.gpu,
        queue: packed.queue,
        timed,
        linked: packed.link.is_some(),
        own_time: event.time_ns != numbers.usual_time_ns(timed),
        of,
        untimed_reason: None,
        origin: packed.origin.is_some(),
    };
    let fits = packed.start_ns.is_some() == timed && packed.operands.len() <= MAX_OPERANDS;
    fits.then_some((form, numbers))
}
