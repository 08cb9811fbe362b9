//! Copies the Python frames of a thread that allocates. hsatop checks them, and reads their code.

use tracer_common::probe::{CopiedFrames, FrameChain};

use crate::linux::user_word;
use crate::maps;

#[inline(always)]
pub fn copy_frames(tid: u32, copy: &mut CopiedFrames) {
    let Some(&mut chain) = maps::frame_chain(tid) else {
        copy.state = 0;
        return;
    };
    let field = |object: u64, offset: u16| user_word(object.wrapping_add(offset.into()));
    let mut frame = field(chain.state, chain.state_frame);
    if chain.cframe_frame != FrameChain::NO_CFRAME {
        frame = field(frame, chain.cframe_frame);
    }
    let mut count = 0;
    for words in &mut copy.frames {
        if frame == 0 {
            break;
        }
        words[0] = field(frame, chain.code);
        words[1] = field(frame, chain.position);
        words[2] = field(frame, chain.owner_word);
        frame = field(frame, chain.previous);
        count += 1;
    }
    (copy.state, copy.count, copy.next) = (chain.state, count, frame);
}
