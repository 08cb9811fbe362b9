//! From an address in a GPU's code to its function, instruction and line, and from a thread trace
//! to the cycles of each instruction. All the bytes are a target's.

pub mod disassembler;
mod file;
mod listing;
mod source;
pub mod trace;

pub use self::file::CodeFile;
pub use self::listing::Lister;
pub use self::source::SourceFiles;
