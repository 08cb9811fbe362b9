//! What the `*_get_info` functions are asked for, and some of their answers.

/// `hsa_system_info_t`.
pub mod system {
    pub const VERSION_MAJOR: u32 = 0;
    pub const TIMESTAMP: u32 = 2;
    pub const TIMESTAMP_FREQUENCY: u32 = 3;
    pub const EXTENSION_VERSION_MINOR: u32 = 0x208;
}

/// `hsa_agent_info_t` and `hsa_amd_agent_info_t`.
pub mod agent {
    pub const NAME: u32 = 0;
    pub const WAVEFRONT_SIZE: u32 = 6;
    pub const QUEUES_MAX: u32 = 12;
    pub const QUEUE_MIN_SIZE: u32 = 13;
    pub const QUEUE_MAX_SIZE: u32 = 14;
    pub const NODE: u32 = 16;
    pub const DEVICE: u32 = 17;
    pub const COMPUTE_UNIT_COUNT: u32 = 0xA002;
    pub const MAX_CLOCK_FREQUENCY: u32 = 0xA003;
    pub const DRIVER_NODE_ID: u32 = 0xA004;
    pub const BDFID: u32 = 0xA006;
    pub const PRODUCT_NAME: u32 = 0xA009;
    pub const MAX_WAVES_PER_CU: u32 = 0xA00A;
    pub const NUM_SIMDS_PER_CU: u32 = 0xA00B;
    pub const NUM_SHADER_ENGINES: u32 = 0xA00C;
    pub const NUM_SHADER_ARRAYS_PER_SE: u32 = 0xA00D;
    pub const DOMAIN: u32 = 0xA00F;
    pub const MEMORY_AVAILABLE: u32 = 0xA015;
    pub const NUM_XCC: u32 = 0xA111;
    pub const DRIVER_UID: u32 = 0xA112;
    pub const NEAREST_CPU: u32 = 0xA113;
    pub const MEMORY_PROPERTIES: u32 = 0xA114;

    /// Answers to [`DEVICE`].
    pub const DEVICE_CPU: u64 = 0;
    pub const DEVICE_GPU: u64 = 1;

    /// A bit of the answer to [`MEMORY_PROPERTIES`]. The header's value, 1, is the bit's number.
    pub const IS_APU: u64 = 1 << 1;
}

/// `hsa_amd_memory_pool_info_t`.
pub mod pool {
    pub const SEGMENT: u32 = 0;
    pub const GLOBAL_FLAGS: u32 = 1;
    pub const SIZE: u32 = 2;

    /// An answer to [`SEGMENT`].
    pub const SEGMENT_GLOBAL: u64 = 0;

    /// Bits of the answer to [`GLOBAL_FLAGS`].
    pub const KERNARG: u64 = 1;
    pub const FINE_GRAINED: u64 = 2;
    pub const COARSE_GRAINED: u64 = 4;
}
