//! CPython's frames, read without its API and so without the GIL.
//!
//! A thread that is in a C call cannot change its own frames, and they keep their code objects
//! alive. hsatop walks them from outside, and the injected library from the thread itself. They
//! differ only in their [`PythonMemory`]. Nothing here writes to Python's memory, allocates or
//! panics, whatever that memory holds.

mod code;
mod layout;
mod lines;
#[cfg(test)]
mod tests;
mod walk;

pub use self::code::{CodeCopy, MAX_CODE_WORDS, PythonText};
pub use self::layout::PythonLayout;
pub use self::walk::{CODE_HEAD_WORDS, PythonMemory, PythonPlace, PythonWalk, PythonWalker};
