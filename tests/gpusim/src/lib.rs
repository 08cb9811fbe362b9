//! A simulated AMD GPU driver, preloaded under the real, unmodified ROCr and HIP.
//!
//! `interpose` and `libdrm` catch the runtime's calls to the driver, and `kfd` answers them. One
//! thread, `engine`, plays the GPUs: it consumes `aql` and `sdma` rings and logs every packet.
//! No GPU code runs; `aql::kernel` acts out what a kernel's arguments ask for.

mod aql;
mod bus;
mod clock;
mod device_files;
mod driver;
mod engine;
mod events;
mod interpose;
mod kfd;
mod libdrm;
mod memory;
mod pm4;
mod render_node;
mod sampler;
mod sdma;
mod truth;
