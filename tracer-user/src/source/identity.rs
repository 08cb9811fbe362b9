//! The identity source.
