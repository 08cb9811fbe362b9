//! The launch source.
