//! RCCL's part of the catalogue. From 2.21 it has a dispatch table like HIP's, to which slots are
//! only ever appended.

use super::hip_functions::functions;
use super::{ApiTable, Argument, Class, FUNCTIONS, Function, FunctionId, ValueKind};

pub const RCCL_FUNCTIONS: &[Function] = FUNCTIONS.split_at(FUNCTIONS.len() - RCCL.len()).1;

pub const TABLE_SLOTS: core::ops::Range<usize> = 35..256;

/// The answer of a communicator that does not block, and no failure.
pub const IN_PROGRESS: u32 = 7;

#[rustfmt::skip]
pub(super) const RCCL: &[Function] = functions! { Rccl:
    0  Hot   ncclAllGather(sendbuff: Pointer, recvbuff: Pointer, count: Size, datatype: U32, comm: Handle, stream: Stream) -> Status;
    1  Hot   ncclAllReduce(sendbuff: Pointer, recvbuff: Pointer, count: Size, datatype: U32, op: U32, comm: Handle, stream: Stream) -> Status;
    2  Hot   ncclAllToAll(sendbuff: Pointer, recvbuff: Pointer, count: Size, datatype: U32, comm: Handle, stream: Stream) -> Status;
    3  Hot   ncclAllToAllv(sendbuff: Pointer, sendcounts: Pointer, sdispls: Pointer, recvbuff: Pointer, recvcounts: Pointer, rdispls: Pointer, datatype: U32, comm: Handle, stream: Stream) -> Status;
    4  Hot   ncclBroadcast(sendbuff: Pointer, recvbuff: Pointer, count: Size, datatype: U32, root: I32, comm: Handle, stream: Stream) -> Status;
    5  Hot   ncclGather(sendbuff: Pointer, recvbuff: Pointer, count: Size, datatype: U32, root: I32, comm: Handle, stream: Stream) -> Status;
    6  Hot   ncclReduce(sendbuff: Pointer, recvbuff: Pointer, count: Size, datatype: U32, op: U32, root: I32, comm: Handle, stream: Stream) -> Status;
    7  Hot   ncclReduceScatter(sendbuff: Pointer, recvbuff: Pointer, count: Size, datatype: U32, op: U32, comm: Handle, stream: Stream) -> Status;
    8  Hot   ncclScatter(sendbuff: Pointer, recvbuff: Pointer, count: Size, datatype: U32, root: I32, comm: Handle, stream: Stream) -> Status;
    9  Hot   ncclSend(sendbuff: Pointer, count: Size, datatype: U32, peer: I32, comm: Handle, stream: Stream) -> Status;
    10 Hot   ncclRecv(recvbuff: Pointer, count: Size, datatype: U32, peer: I32, comm: Handle, stream: Stream) -> Status;
    13 Hot   ncclGroupStart() -> Status;
    14 Hot   ncclGroupEnd() -> Status;
    21 Other ncclCommDestroy(comm: Handle) -> Status;
    22 Other ncclCommAbort(comm: Handle) -> Status;
    23 Other ncclCommSplit(comm: Handle, color: I32, key: I32, newcomm: Pointer, config: Pointer) -> Status;
    37 Hot   ncclAllReduceWithBias(sendbuff: Pointer, recvbuff: Pointer, count: Size, datatype: U32, op: U32, comm: Handle, stream: Stream, acc: Pointer) -> Status;
};

impl Function {
    /// The word of the communicator that one of RCCL's is given. It is the only handle.
    pub fn communicator_word(&self) -> Option<usize> {
        (self.arguments.iter()).position(|it| it.kind == ValueKind::Handle)
    }
}

/// The name that RCCL's header gives to an `ncclResult_t`.
pub fn result_name(result: u32) -> Option<&'static str> {
    const NAMES: [&str; 8] = [
        "ncclSuccess",
        "ncclUnhandledCudaError",
        "ncclSystemError",
        "ncclInternalError",
        "ncclInvalidArgument",
        "ncclInvalidUsage",
        "ncclRemoteError",
        "ncclInProgress",
    ];
    NAMES.get(result as usize).copied()
}
