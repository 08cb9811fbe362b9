//! One walk of the calling thread's stack, and the records that describe it to hsatop.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tracer_common::python::{MAX_CODE_WORDS, PythonPlace, PythonWalk, PythonWalker};
use tracer_common::record::{RecordKind, SiteRecord};
use tracer_common::sites::{
    MAX_NATIVE_FRAMES, MAX_PYTHON_FRAMES, MAX_SITES, SITE_IDS, SiteSettings, wanted,
};

use super::guarded::GuardedReads;
use super::memo::{Memo, mix};
use super::rules::{FrameRule, RuleReader};
use crate::ffi::own_stack::{self, OwnStack};
use crate::ffi::python::PythonThread;
use crate::output::Output;

/// The hidden frames included.
const MAX_STEPS: usize = 2 * MAX_NATIVE_FRAMES;

/// What the walks of one attach have found out.
pub struct Learnt {
    /// By return address.
    pub rules: Memo,
    /// The sites and code objects that hsatop has been sent, under keys that have the attach's salt.
    pub sent: Memo,
    pub sites: AtomicUsize,
}

/// The room that a walk needs, which is too much for a stack.
pub struct Walker {
    places: [PythonPlace; MAX_PYTHON_FRAMES],
    python: PythonWalk,
    addresses: [u64; MAX_NATIVE_FRAMES],
    native_frames: usize,
    guarded: GuardedReads,
    rules: RuleReader,
    record: Box<[u64]>,
    /// The last walk met something for the first time, and so was slow.
    pub has_learnt: bool,
}

impl Walker {
    pub fn new() -> Self {
        Self {
            places: [PythonPlace::default(); _],
            python: PythonWalk::default(),
            addresses: [0; _],
            native_frames: 0,
            guarded: GuardedReads::new(),
            rules: RuleReader::new(),
            record: vec![0; 1 + MAX_CODE_WORDS].into(),
            has_learnt: false,
        }
    }

    /// The site's id, which is zero for a thread of the runtime's own. `None` if hsatop could not
    /// be told of it; that is tried again the next time.
    #[inline]
    pub fn site(&mut self, output: &Output, learnt: &Learnt, wants: u32, salt: u64) -> Option<u64> {
        let settings = &output.header.sites;
        (self.has_learnt, self.native_frames) = (false, 0);
        let python = self.walk_python(settings, wants);
        let code = [&settings.python.code_start, &settings.python.code_end];
        let interpreter = match self.python.frames {
            0 => 0..0,
            _ => code[0].load(Relaxed)..code[1].load(Relaxed),
        };
        let is_native_cut = wants & wanted::NATIVE != 0 && !self.walk_native(learnt, interpreter);
        let is_truncated = self.python.is_truncated || self.python.frames == 0 && is_native_cut;
        if self.python.frames + self.native_frames == 0 {
            return (!is_truncated).then_some(0);
        }

        let places = self.places.iter().take(self.python.frames);
        let places = places.map(|it| it.identity.wrapping_add(it.position as u64));
        let addresses = self.addresses.iter().take(self.native_frames).copied();
        let hash = addresses.fold(places.fold(is_truncated.into(), mix), mix);
        let id = (hash >> (64 - SITE_IDS.ilog2())).max(1);
        if learnt.sent.get(id ^ salt).is_none() {
            self.send(output, learnt, salt, python, id, is_truncated)?;
        }
        Some(id)
    }

    #[inline]
    fn walk_python(&mut self, settings: &SiteSettings, wants: u32) -> Option<PythonWalker> {
        self.python = PythonWalk::default();
        (wants & wanted::PYTHON != 0).then_some(())?;
        let thread = PythonThread::this(&settings.python)?;
        let (walker, places) = (thread.walker, &mut self.places);
        self.python = match thread.plain_loads {
            Some(mut memory) => walker.walk(&mut memory, thread.state, places),
            None => walker.walk(self.guarded.afresh(), thread.state, places),
        };
        Some(walker)
    }

    /// Whether it has reached the thread's first frame, or one of the `interpreter`.
    #[inline(never)]
    fn walk_native(&mut self, learnt: &Learnt, interpreter: Range<u64>) -> bool {
        let (stack, mut frame) = (OwnStack::of_this_thread(), own_stack::registers());
        self.rules.object.code = 0..0;
        for _ in 0..MAX_STEPS {
            if frame.ip == 0 || interpreter.contains(&frame.ip) {
                return true;
            }
            let known = learnt.rules.get(frame.ip).map(FrameRule);
            let rule = known.unwrap_or_else(|| self.learn_rule(learnt, frame.ip));
            if !rule.is_hidden() && rule.is_in_code() {
                let Some(place) = self.addresses.get_mut(self.native_frames) else {
                    return false;
                };
                *place = frame.ip;
                self.native_frames += 1;
            }
            match rule.caller(frame, &stack) {
                Some(caller) => frame = caller,
                None => return rule.is_outermost(),
            }
        }
        false
    }

    #[cold]
    fn learn_rule(&mut self, learnt: &Learnt, ip: u64) -> FrameRule {
        let rule = self.rules.rule(ip);
        // Generated code has ever new addresses, and those count against the budget.
        self.has_learnt |= rule.is_in_code();
        learnt.rules.set(ip, rule.0);
        rule
    }

    #[cold]
    fn send(
        &mut self,
        output: &Output,
        learnt: &Learnt,
        salt: u64,
        python: Option<PythonWalker>,
        id: u64,
        is_truncated: bool,
    ) -> Option<()> {
        (learnt.sites.load(Relaxed) < MAX_SITES).then_some(())?;
        let mut places = &self.places[..self.python.frames];
        for (frame, place) in places.iter().enumerate() {
            if learnt.sent.get(place.identity ^ salt).is_some() {
                continue;
            }
            let (memory, copy) = (self.guarded.afresh(), &mut self.record[1..]);
            let Some(words) = python?.copy_code(memory, place.code, copy) else {
                places = &places[..frame];
                break;
            };
            self.record[0] = place.identity;
            (output.send(RecordKind::PythonCode, &self.record[..=words])).then_some(())?;
            learnt.sent.set(place.identity ^ salt, 1);
        }
        let head = SiteRecord {
            id,
            truncated: (is_truncated || places.len() < self.python.frames).into(),
            python_frames: places.len() as u64,
        };
        let words = (head.words().into_iter())
            .chain(
                places
                    .iter()
                    .flat_map(|it| [it.identity, it.position as u64]),
            )
            .chain(self.addresses[..self.native_frames].iter().copied());
        let length = (self.record.iter_mut().zip(words))
            .map(|(place, word)| *place = word)
            .count();
        (output.send(RecordKind::Site, &self.record[..length])).then_some(())?;
        learnt.sent.set(id ^ salt, 1);
        learnt.sites.fetch_add(1, Relaxed);
        self.has_learnt = true;
        Some(())
    }
}
