//! The postmortem.
