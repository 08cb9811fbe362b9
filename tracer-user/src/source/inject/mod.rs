//! The inject source.
