//! The driver source.
