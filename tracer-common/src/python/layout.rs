//! Where each release of CPython for x86-64 keeps what a walk needs. A build without the GIL has
//! another layout.

/// Offsets in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PythonLayout {
    /// The 12 of 3.12.
    pub minor: u8,

    /// In a thread's state: its `pthread_t`, and its innermost frame.
    pub state_thread: u64,
    pub state_frame: u64,
    /// In some releases that leads to a `_PyCFrame`, which has the frame here.
    pub cframe_frame: Option<u64>,

    pub frame_previous: u64,
    pub frame_code: u64,
    /// An `int` before 3.11, and then a pointer into the code object.
    pub frame_position: u64,
    /// One byte. Zero before 3.11.
    pub frame_owner: u64,

    pub code_first_line: u64,
    pub code_file: u64,
    pub code_name: u64,
    pub code_lines: u64,
    /// A word that never changes, and helps to tell a code object from an earlier one at its
    /// address: its bytecode, then its size, and from 3.12 a serial number.
    pub code_serial: u64,
    /// Zero before 3.11.
    pub code_bytecode: u64,

    /// Where a string's characters begin, if all are ASCII and if not.
    pub ascii_characters: u64,
    pub other_characters: u64,
}

const V3_9: PythonLayout = PythonLayout {
    minor: 9,
    state_thread: 176,
    state_frame: 24,
    cframe_frame: None,
    frame_previous: 24,
    frame_code: 32,
    frame_position: 104,
    frame_owner: 0,
    code_first_line: 40,
    code_file: 104,
    code_name: 112,
    code_lines: 120,
    code_serial: 48,
    code_bytecode: 0,
    ascii_characters: 48,
    other_characters: 72,
};

const V3_10: PythonLayout = PythonLayout {
    minor: 10,
    frame_position: 96,
    ..V3_9
};

const V3_11: PythonLayout = PythonLayout {
    minor: 11,
    state_thread: 152,
    state_frame: 56,
    cframe_frame: Some(8),
    frame_previous: 48,
    frame_position: 56,
    frame_owner: 69,
    code_first_line: 72,
    code_file: 112,
    code_name: 120,
    code_lines: 136,
    code_serial: 16,
    code_bytecode: 184,
    ..V3_10
};

const V3_12: PythonLayout = PythonLayout {
    minor: 12,
    state_thread: 136,
    cframe_frame: Some(0),
    frame_previous: 8,
    frame_code: 0,
    frame_owner: 70,
    code_first_line: 68,
    code_serial: 88,
    code_bytecode: 192,
    ascii_characters: 40,
    other_characters: 56,
    ..V3_11
};

const V3_13: PythonLayout = PythonLayout {
    minor: 13,
    state_thread: 152,
    state_frame: 72,
    cframe_frame: None,
    code_bytecode: 200,
    ..V3_12
};

const V3_14: PythonLayout = PythonLayout {
    minor: 14,
    frame_owner: 74,
    code_bytecode: 208,
    ..V3_13
};

impl PythonLayout {
    /// Of any object, and of a `str` or a `bytes`.
    pub const OBJECT_TYPE: u64 = 8;
    pub const OBJECT_LENGTH: u64 = 16;
    pub const STRING_STATE: u64 = 32;
    pub const BYTES_CONTENT: u64 = 32;

    pub const KNOWN: &[Self] = &[V3_9, V3_10, V3_11, V3_12, V3_13, V3_14];

    #[inline]
    pub fn of(minor: u64) -> Option<&'static Self> {
        Self::KNOWN.get(minor.wrapping_sub(V3_9.minor.into()) as usize)
    }

    /// From 3.11: an `int`, the first instruction at which a frame counts as begun.
    pub(super) fn code_first_traceable(&self) -> u64 {
        self.code_bytecode.saturating_sub(16)
    }
}
