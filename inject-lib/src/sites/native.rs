//! The calling thread's native frames.
//!
//! Each step of an unwinder waits for the last. So a walk leaves a trail: the words of the stack
//! that it depended on. While those are unchanged, which is quickly seen, so is its result.

use std::ops::Range;

use tracer_common::sites::MAX_NATIVE_FRAMES;

use super::memo::{Memo, mix};
use super::rules::{FrameRule, RuleReader};
use crate::ffi::own_stack::{self, OwnStack, StackRegisters};
use crate::ffi::stack;
use crate::hash::spread;

/// The hidden frames included.
const MAX_STEPS: usize = 2 * MAX_NATIVE_FRAMES;
const TRAIL_BITS: u32 = 7;
const TRAILS: usize = 1 << TRAIL_BITS;
const TRAIL_WORDS: usize = 128;

#[derive(Clone, Copy, Default)]
pub struct NativeFrames {
    pub frames: usize,
    pub hash: u64,
    /// It has reached the thread's first frame, or one of the interpreter's.
    pub is_whole: bool,
}

#[derive(Clone, Copy, Default)]
struct Trail {
    /// Zero if it cannot be followed.
    key: u64,
    words: usize,
    stack: NativeFrames,
}

pub struct NativeWalker {
    rules: RuleReader,
    trails: [Trail; TRAILS],
    /// For each trail, pairs of an address and its word; and the frames' return addresses.
    words: Box<[u64]>,
    addresses: Box<[u64]>,
    /// The trail of the last walk.
    last: usize,
}

impl NativeWalker {
    pub fn new() -> Self {
        Self {
            rules: RuleReader::new(),
            trails: [Trail::default(); _],
            words: vec![0; TRAILS * 2 * TRAIL_WORDS].into(),
            addresses: vec![0; TRAILS * MAX_NATIVE_FRAMES].into(),
            last: 0,
        }
    }

    /// Those of the last walk, the innermost first.
    pub fn addresses(&self) -> &[u64] {
        &self.addresses[self.last * MAX_NATIVE_FRAMES..][..self.trails[self.last].stack.frames]
    }

    /// It ends at a frame of the `interpreter`. Walks that are likely to be equal have the same
    /// `key`. `has_learnt` is set if it was slow for having met new code.
    #[inline]
    pub fn walk(
        &mut self,
        rules: &Memo,
        key: u64,
        interpreter: Range<u64>,
        has_learnt: &mut bool,
    ) -> NativeFrames {
        let (own, entry) = (OwnStack::of_this_thread(), stack::entered_from());
        let key = entry.map_or(0, |entry| mix(mix(key, entry), interpreter.end) | 1);
        self.last = spread(key, TRAIL_BITS);
        let trail = self.trails[self.last];
        let words = &self.words[self.last * 2 * TRAIL_WORDS..][..2 * trail.words];
        let is_unchanged = |&[address, word]: &[u64; 2]| own.word(address) == Some(word);
        if key != 0 && trail.key == key && words.as_chunks().0.iter().all(is_unchanged) {
            return trail.stack;
        }
        let (stack, words) = self.unwind(rules, &own, entry, interpreter, has_learnt);
        self.trails[self.last] = Trail {
            key: words.map_or(0, |_| key),
            words: words.unwrap_or(0),
            stack,
        };
        stack
    }

    /// Also gives the length of its trail, if there was room for that.
    #[inline(never)]
    fn unwind(
        &mut self,
        rules: &Memo,
        own: &OwnStack,
        entry: Option<u64>,
        interpreter: Range<u64>,
        has_learnt: &mut bool,
    ) -> (NativeFrames, Option<usize>) {
        let addresses = &mut self.addresses[self.last * MAX_NATIVE_FRAMES..][..MAX_NATIVE_FRAMES];
        let trail = &mut self.words[self.last * 2 * TRAIL_WORDS..][..2 * TRAIL_WORDS];
        let (mut stack, mut words) = (NativeFrames::default(), 0);
        let mut depend_on = |address: u64| {
            let word = own.word(address);
            if let Some(pair) = trail.as_chunks_mut().0.get_mut(words) {
                *pair = [address, word.unwrap_or(0)];
            }
            words += 1;
            word
        };
        self.rules.object.code = 0..0;
        let mut frame = own_stack::registers();
        // Most functions keep other things in `rbp`, so it is read only for one that needs it.
        let (mut caller, mut bp_place) = (entry.map(|entry| entry + 16), entry);
        for _ in 0..MAX_STEPS {
            if let Some(sp) = caller {
                let Some(ip) = depend_on(sp.wrapping_sub(8)) else {
                    break;
                };
                frame = StackRegisters { ip, sp, ..frame };
            }
            if frame.ip == 0 || interpreter.contains(&frame.ip) {
                stack.is_whole = true;
                break;
            }
            let rule = rules.get(frame.ip).map(FrameRule).unwrap_or_else(|| {
                let rule = self.rules.rule(frame.ip);
                // Generated code has ever new addresses, and those count against the budget.
                *has_learnt |= rule.is_in_code();
                rules.set(frame.ip, rule.0);
                rule
            });
            if rule.is_in_code() && !rule.is_hidden() {
                let Some(place) = addresses.get_mut(stack.frames) else {
                    break;
                };
                *place = frame.ip;
                (stack.frames, stack.hash) = (stack.frames + 1, mix(stack.hash, frame.ip));
            }
            if let Some(place) = bp_place.take_if(|_| rule.needs_bp()) {
                frame.bp = depend_on(place).unwrap_or(0);
            }
            let Some((sp, saved_bp)) = rule.caller(frame) else {
                stack.is_whole = rule.is_outermost();
                break;
            };
            (caller, bp_place) = (Some(sp), saved_bp.or(bp_place));
        }
        (stack, (words <= TRAIL_WORDS).then_some(words))
    }
}
