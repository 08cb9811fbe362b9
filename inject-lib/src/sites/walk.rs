//! One walk of the calling thread's stack, and the records that describe it to hsatop.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::python::{MAX_CODE_WORDS, PythonPlace, PythonWalk, PythonWalker};
use tracer_common::record::{RecordKind, SiteRecord};
use tracer_common::sites::{MAX_PYTHON_FRAMES, SITE_IDS, SiteSettings, wanted};

use super::guarded::GuardedReads;
use super::memo::{Memo, mix};
use super::native::NativeWalker;
use super::sent::SentSites;
use crate::ffi::python::PythonThread;
use crate::output::Output;

/// What the walks of one attach have found out.
pub struct Learnt {
    /// By return address.
    pub rules: Memo,
    /// The sites and code objects that hsatop has been sent, under keys that have the attach's salt.
    pub sites: SentSites,
    pub codes: Memo,
}

/// The room that a walk needs, which is too much for a stack.
pub struct Walker {
    places: [PythonPlace; MAX_PYTHON_FRAMES],
    python: PythonWalk,
    native: NativeWalker,
    native_frames: usize,
    guarded: GuardedReads,
    record: Box<[u64]>,
    /// The last walk met something for the first time, and so was slow.
    pub has_learnt: bool,
}

impl Walker {
    pub fn new() -> Self {
        Self {
            places: [PythonPlace::default(); _],
            python: PythonWalk::default(),
            native: NativeWalker::new(),
            native_frames: 0,
            guarded: GuardedReads::new(),
            record: vec![0; 1 + MAX_CODE_WORDS].into(),
            has_learnt: false,
        }
    }

    /// The site's id, which is zero for a thread of the runtime's own. `None` if hsatop could not
    /// be told of it; that is tried again the next time.
    #[inline]
    pub fn site(
        &mut self,
        output: &Output,
        learnt: &Learnt,
        wants: u32,
        [key, salt]: [u64; 2],
    ) -> Option<u64> {
        let settings = &output.header.sites;
        self.has_learnt = false;
        let python = self.walk_python(settings, wants);
        let code = [&settings.python.code_start, &settings.python.code_end];
        let interpreter = match self.python.frames {
            0 => 0..0,
            _ => code[0].load(Relaxed)..code[1].load(Relaxed),
        };
        let walk = || (self.native).walk(&learnt.rules, key, interpreter, &mut self.has_learnt);
        let native = (wants & wanted::NATIVE != 0).then(walk);
        self.native_frames = native.map_or(0, |it| it.frames);
        let is_native_cut = native.is_some_and(|it| !it.is_whole);
        let is_truncated = self.python.is_truncated || self.python.frames == 0 && is_native_cut;
        if self.python.frames + self.native_frames == 0 {
            return (!is_truncated).then_some(0);
        }

        let places = self.places.iter().take(self.python.frames);
        let places = places.map(|it| it.identity.wrapping_add(it.position as u64));
        let hash = places.fold(
            mix(native.map_or(0, |it| it.hash), is_truncated.into()),
            mix,
        );
        let id = (hash >> (64 - SITE_IDS.ilog2())).max(1);
        if !learnt.sites.contains(id ^ salt) {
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
        learnt.sites.has_room().then_some(())?;
        let mut places = &self.places[..self.python.frames];
        for (frame, place) in places.iter().enumerate() {
            if learnt.codes.get(place.identity ^ salt).is_some() {
                continue;
            }
            let (memory, copy) = (self.guarded.afresh(), &mut self.record[1..]);
            let Some(words) = python?.copy_code(memory, place.code, copy) else {
                places = &places[..frame];
                break;
            };
            self.record[0] = place.identity;
            (output.send(RecordKind::PythonCode, &self.record[..=words])).then_some(())?;
            learnt.codes.set(place.identity ^ salt, 1);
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
            .chain(
                self.native.addresses()[..self.native_frames]
                    .iter()
                    .copied(),
            );
        let length = (self.record.iter_mut().zip(words))
            .map(|(place, word)| *place = word)
            .count();
        (output.send(RecordKind::Site, &self.record[..length])).then_some(())?;
        learnt.sites.insert(id ^ salt);
        self.has_learnt = true;
        Some(())
    }
}
