//! The library that hsatop loads into a running process.
