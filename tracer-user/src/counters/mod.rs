//! Hardware counters: what they are called, what is derived from them, and what to ask of a GPU.

mod args;
mod decoder;
pub mod definitions;
pub mod expression;
mod limit;
pub mod presets;
mod request;
pub mod selection;
pub mod text;

pub use self::args::Args;
pub use self::decoder::{Decoder, Lookup};
pub use self::limit::what_limits;
pub use self::request::Request;
