/* Stands in for NCCL's header, with only what MINX calls. */
#pragma once

#include <cuda_runtime.h>

typedef enum { ncclSuccess, ncclInvalidUsage, ncclRemoteError } ncclResult_t;
typedef enum { ncclUint8 = 1, ncclBfloat16 = 2, ncclFloat32 = 4, ncclInt64 = 8 } ncclDataType_t; /* each is its size */
typedef enum { ncclSum, ncclMax } ncclRedOp_t;
typedef struct EmulatedCommunicator *ncclComm_t;

typedef struct {
    char internal[128];
} ncclUniqueId;

typedef struct {
    unsigned magic;
    int blocking;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER \
    {                           \
        0xcafebeef, 1           \
    }

ncclResult_t ncclGetVersion(int *version);
const char *ncclGetErrorString(ncclResult_t result);
const char *ncclGetLastError(ncclComm_t communicator);
ncclResult_t ncclGetUniqueId(ncclUniqueId *id);
ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int size, ncclUniqueId id, int rank, ncclConfig_t *config);
ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t *result);
ncclResult_t ncclCommDestroy(ncclComm_t communicator);
ncclResult_t ncclCommAbort(ncclComm_t communicator);
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream);
ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream);
ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream);
ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                               ncclComm_t communicator, cudaStream_t stream);
ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t communicator, cudaStream_t stream);
