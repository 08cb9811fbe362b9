//! A target's queues and threads, read from outside.
