//! Hardware counters: what they are called, what is derived from them, and what to ask of a GPU.

mod config;
mod decoder;
pub mod definitions;
pub mod presets;
mod request;
pub mod selection;

pub use self::config::CounterConfig;
pub use self::decoder::{Decoder, Lookup};
pub use self::request::Request;
