//! The peek source.
