//! The probe source.
