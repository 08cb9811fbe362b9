//! The code objects that an attached process loads and unloads.

mod uri;

pub use self::uri::read_uri;
