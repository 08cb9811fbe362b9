//! The structures of `tracer_common::probe`, as bytes.

#![expect(unsafe_code, reason = "reinterpreting bytes")]

use tracer_common::probe::{
    CallRecord, Control, ExitRecord, FailureKey, FaultRecord, Frame, FrameKey, Header, Layout,
    Settings, StackRecord, Stats, StatsKey, Usage,
};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Plain<T>(pub(super) T);

macro_rules! plain {
    ($($structure:ty),*) => {$(
        // SAFETY: it is repr(C), of integers, with no padding.
        unsafe impl aya::Pod for Plain<$structure> {}
    )*};
}

plain!(
    CallRecord,
    Control,
    FailureKey,
    FaultRecord,
    Frame,
    FrameKey,
    Header
);
plain!(
    ExitRecord,
    Layout,
    Settings,
    StackRecord,
    Stats,
    StatsKey,
    Usage
);

/// The structure at the start of `bytes`, if they are enough.
pub(super) fn read<T>(bytes: &[u8]) -> Option<T>
where
    Plain<T>: aya::Pod,
{
    let start = bytes.get(..size_of::<T>())?.as_ptr();
    // SAFETY: there are enough bytes, and any are a valid `T`.
    Some(unsafe { start.cast::<T>().read_unaligned() })
}
