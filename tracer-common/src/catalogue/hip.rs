//! What is particular to HIP's functions: their table, their streams and their errors.
//!
//! HIP has had the table since 6.1. Its first word is its size in bytes, and the slots follow.

use super::{Class, Function, HIP, LIBRARY_FUNCTIONS, ValueKind};

pub const HIP_FUNCTIONS: &[Function] = LIBRARY_FUNCTIONS.split_at(HIP.len()).0;

/// The most words that one of them is passed.
pub const MAX_WORDS: usize = 14;
/// The first table had over 400 slots, and some dozens come each year.
pub const TABLE_SLOTS: core::ops::Range<usize> = 400..2048;

/// `hipStreamLegacy`, which is the default stream, as null is; and `hipStreamPerThread`.
pub const LEGACY_STREAM: u64 = 1;
pub const PER_THREAD_STREAM: u64 = 2;
/// Where the stream is in a `hipLaunchConfig_t`, and in a `HIP_LAUNCH_CONFIG`.
pub const CONFIG_STREAM_OFFSET: u64 = 32;

pub const OUT_OF_MEMORY: u32 = 2;
/// The answer of `hipEventQuery` and `hipStreamQuery`, and no failure.
pub const NOT_READY: u32 = 600;

/// Which stream a function works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamSource {
    None,
    /// The one that null stands for.
    Implied,
    /// The handle in this word.
    Word(usize),
    /// The one in the launch configuration that this word points to.
    Config(usize),
}

impl Function {
    /// Whether it is one of HIP's that keeps its thread until the GPU or the driver is done.
    pub const fn blocks(&self) -> bool {
        self.id.is_hip() && matches!(self.class, Class::Wait | Class::Memory)
    }

    pub const fn stream_source(&self) -> StreamSource {
        let mut index = 0;
        while index < self.arguments.len() && !matches!(self.class, Class::Query) {
            match self.arguments[index].kind {
                ValueKind::Stream => return StreamSource::Word(self.words_of(index)),
                ValueKind::LaunchConfig => return StreamSource::Config(self.words_of(index)),
                _ => index += 1,
            }
        }
        match self.name.as_bytes() {
            [b'h', b'i', b'p', b'D', b'r', b'v', rest @ ..] | [b'h', b'i', b'p', rest @ ..]
                if is_copy_or_fill(rest) =>
            {
                StreamSource::Implied
            }
            _ => StreamSource::None,
        }
    }

    /// The stream that null stands for. `-fgpu-default-stream=per-thread` calls the `_spt` forms.
    pub const fn null_stream(&self) -> u64 {
        match self.name.as_bytes() {
            [.., b'_', b's', b'p', b't'] => PER_THREAD_STREAM,
            _ => LEGACY_STREAM,
        }
    }

    pub const fn launches(&self) -> bool {
        self.id.is_hip() && contains(self.name, "Launch") && !contains(self.name, "HostFunc")
    }

    /// Whether it is one of those that every launch calls, of HIP's or of HSA's.
    pub const fn is_part_of_launch(&self) -> bool {
        self.launches()
            || contains(self.name, "hsa_signal_store_")
            || contains(self.name, "hsa_queue_load_")
            || contains(self.name, "hsa_queue_add_write_index_")
            || contains(self.name, "hsa_queue_cas_write_index_")
    }

    pub fn allocates(&self) -> bool {
        let is_allocation = ["Malloc", "Alloc", "MemCreate"].map(|it| self.name.contains(it));
        self.id.is_hip() && self.class != Class::Query && is_allocation.contains(&true)
    }
}

/// `str::contains` cannot run at compile time.
const fn contains(name: &str, part: &str) -> bool {
    let (name, part, mut at, mut matched) = (name.as_bytes(), part.as_bytes(), 0, 0);
    while matched < part.len() && at + matched < name.len() {
        (at, matched) = match name[at + matched] == part[matched] {
            true => (at, matched + 1),
            false => (at + 1, 0),
        };
    }
    matched == part.len()
}

const fn is_copy_or_fill(name: &[u8]) -> bool {
    matches!(
        name,
        [b'M', b'e', b'm', b'c', b'p', b'y', ..] | [b'M', b'e', b'm', b's', b'e', b't', ..]
    )
}

/// The name that HIP's headers give to a `hipError_t`.
pub const fn error_name(error: u32) -> Option<&'static str> {
    Some(match error {
        0 => "hipSuccess",
        1 => "hipErrorInvalidValue",
        2 => "hipErrorOutOfMemory",
        3 => "hipErrorNotInitialized",
        4 => "hipErrorDeinitialized",
        5 => "hipErrorProfilerDisabled",
        6 => "hipErrorProfilerNotInitialized",
        7 => "hipErrorProfilerAlreadyStarted",
        8 => "hipErrorProfilerAlreadyStopped",
        9 => "hipErrorInvalidConfiguration",
        12 => "hipErrorInvalidPitchValue",
        13 => "hipErrorInvalidSymbol",
        17 => "hipErrorInvalidDevicePointer",
        21 => "hipErrorInvalidMemcpyDirection",
        35 => "hipErrorInsufficientDriver",
        52 => "hipErrorMissingConfiguration",
        53 => "hipErrorPriorLaunchFailure",
        98 => "hipErrorInvalidDeviceFunction",
        100 => "hipErrorNoDevice",
        101 => "hipErrorInvalidDevice",
        200 => "hipErrorInvalidImage",
        201 => "hipErrorInvalidContext",
        202 => "hipErrorContextAlreadyCurrent",
        205 => "hipErrorMapFailed",
        206 => "hipErrorUnmapFailed",
        207 => "hipErrorArrayIsMapped",
        208 => "hipErrorAlreadyMapped",
        209 => "hipErrorNoBinaryForGpu",
        210 => "hipErrorAlreadyAcquired",
        211 => "hipErrorNotMapped",
        212 => "hipErrorNotMappedAsArray",
        213 => "hipErrorNotMappedAsPointer",
        214 => "hipErrorECCNotCorrectable",
        215 => "hipErrorUnsupportedLimit",
        216 => "hipErrorContextAlreadyInUse",
        217 => "hipErrorPeerAccessUnsupported",
        218 => "hipErrorInvalidKernelFile",
        219 => "hipErrorInvalidGraphicsContext",
        300 => "hipErrorInvalidSource",
        301 => "hipErrorFileNotFound",
        302 => "hipErrorSharedObjectSymbolNotFound",
        303 => "hipErrorSharedObjectInitFailed",
        304 => "hipErrorOperatingSystem",
        400 => "hipErrorInvalidHandle",
        401 => "hipErrorIllegalState",
        500 => "hipErrorNotFound",
        600 => "hipErrorNotReady",
        700 => "hipErrorIllegalAddress",
        701 => "hipErrorLaunchOutOfResources",
        702 => "hipErrorLaunchTimeOut",
        704 => "hipErrorPeerAccessAlreadyEnabled",
        705 => "hipErrorPeerAccessNotEnabled",
        708 => "hipErrorSetOnActiveProcess",
        709 => "hipErrorContextIsDestroyed",
        710 => "hipErrorAssert",
        712 => "hipErrorHostMemoryAlreadyRegistered",
        713 => "hipErrorHostMemoryNotRegistered",
        719 => "hipErrorLaunchFailure",
        720 => "hipErrorCooperativeLaunchTooLarge",
        801 => "hipErrorNotSupported",
        900 => "hipErrorStreamCaptureUnsupported",
        901 => "hipErrorStreamCaptureInvalidated",
        902 => "hipErrorStreamCaptureMerge",
        903 => "hipErrorStreamCaptureUnmatched",
        904 => "hipErrorStreamCaptureUnjoined",
        905 => "hipErrorStreamCaptureIsolation",
        906 => "hipErrorStreamCaptureImplicit",
        907 => "hipErrorCapturedEvent",
        908 => "hipErrorStreamCaptureWrongThread",
        910 => "hipErrorGraphExecUpdateFailure",
        911 => "hipErrorInvalidChannelDescriptor",
        912 => "hipErrorInvalidTexture",
        999 => "hipErrorUnknown",
        1052 => "hipErrorRuntimeMemory",
        1053 => "hipErrorRuntimeOther",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::super::named;
    use super::*;

    #[test]
    fn a_stream_is_found_in_its_word_or_is_implied() {
        let sources = [
            ("hipLaunchKernel", StreamSource::Word(7)),
            ("hipModuleLaunchKernel", StreamSource::Word(8)),
            ("hipDrvLaunchKernelEx", StreamSource::Config(0)),
            ("hipMemcpy", StreamSource::Implied),
            ("hipDrvMemcpy3D", StreamSource::Implied),
            ("hipStreamQuery", StreamSource::None),
            ("hipMalloc", StreamSource::None),
        ];
        for (name, source) in sources {
            assert_eq!(named(name).stream_source(), source, "{name}");
        }
        assert_eq!(named("hipMemset_spt").null_stream(), PER_THREAD_STREAM);
    }
}
