//! Hardware counters: what they are called, what is derived from them, and what to ask of a GPU.

mod config;
mod decoder;
pub mod definitions;
mod input_file;
pub mod presets;
mod request;
pub mod selection;

pub use self::config::CounterConfig;
pub use self::decoder::{CounterDecoder, DispatchLookup};
pub use self::input_file::CounterFile;
pub use self::request::{CounterRequest, STREAM_CLOCK};
