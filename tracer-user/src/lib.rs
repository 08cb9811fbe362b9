//! hsatop.
