/* A container holds named tensors as the kernels read them, so that any of their rows can come straight from the disk.
 * An index maps each tensor to an aligned range of a file, with a SHA-256 for every region of it. It knows no model.
 * docs/streaming.md has the format. */
#pragma once

#include <sys/stat.h>

#include "core/log.h"
#include "parallel/checkpoint/checkpoint.h"

#define CONTAINER_INDEX "container.json"
#define CONTAINER_SELF_DIGEST_KEY "self_sha256"

enum {
    CONTAINER_FORMAT_VERSION = 2,
    CONTAINER_ALIGNMENT = 4 * KIB, /* of tensors and regions, and of all that a direct read touches */
};

typedef struct {
    const char *name;
    DType dtype;
    int64_t rows, columns;
    int64_t matrices; /* so many share the rows, and each starts on a new panel */
    bool in_panels;   /* otherwise it is one matrix of floats, row after row */

    /* Where it lies. Regions count stored rows. */
    int64_t file, offset, region_rows;
    const Node *region_digests;
} ContainerTensor;

typedef struct {
    const char *name;
    int64_t bytes;
    const char *sha256; /* of an asset */

    /* Of a file of tensors, once it is open. */
    const char *path;
    int descriptor;
    bool is_direct;
    struct stat status;
} ContainerFile;

typedef struct RegionTracker RegionTracker;

typedef struct {
    Pool *pool;
    const char *folder;
    const Node *index;
    Digest digest; /* of the index */
    ContainerFile *files, *assets;
    ContainerTensor *tensors; /* sorted by name */
    int file_count, asset_count, tensor_count;
    bool verified;
    const char *record_path;       /* the path of that verification's record, or NULL */
    RegionTracker *region_tracker; /* see regions.h */
} Container;

/* By DType; NULL for one that a container cannot hold. */
const char *container_type_name(DType dtype);

/* As it is stored, with the rows that fill up panels between its matrices. */
Tensor container_shape(const ContainerTensor *tensor);

/* Of PANEL_ROWS rows. */
static inline int64_t panel_bytes(Tensor shape)
{
    return tensor_bytes(tensor_slice_rows(shape, (Range){0, PANEL_ROWS}));
}

/* The bytes of its file that some stored rows take up, with the padding after the tensor's last. */
Range container_byte_range(const ContainerTensor *tensor, Range rows);

/* The digest of an index as parsed, so of its content and not its layout. */
Digest container_index_digest(const json_t *index);

bool path_is_container(const char *folder);

/* Reads and checks the index, and the small files beside it, such as the config and the tokenizer. The container
 * lasts as long as the pool. */
MUST_CHECK bool container_open(Pool *pool, const char *folder, Container *container, Error *error);

/* NULL if there is none. */
const ContainerTensor *container_find(const Container *container, const char *name);

typedef enum {
    VERIFY_UNLESS_RECORDED, /* by an earlier run, for this index and these very files */
    VERIFY_ALWAYS,
} ContainerVerifyMode;

/* Opens the files of tensors, and checks every byte through those descriptors. Under a record, each region is instead
 * checked when it is first fetched. */
MUST_CHECK bool container_verify(Log *log, Container *container, ContainerVerifyMode verification, Error *error);

/* Checks the regions of some stored rows on several threads, which is quicker than leaving that to their fetches. */
MUST_CHECK bool container_verify_rows(const Container *container, const ContainerTensor *tensor, Range rows,
                                      Error *error);

/* The memory that a fetch of so many bytes of a tensor needs. */
static inline int64_t container_buffer_bytes(int64_t bytes)
{
    return round_up(bytes, CONTAINER_ALIGNMENT) + CONTAINER_ALIGNMENT;
}

/* Some stored rows, from a multiple of PANEL_ROWS. Of their columns, only the wanted ones are sure to come. */
typedef struct {
    const ContainerTensor *tensor;
    Range rows, columns;
    char *buffer; /* aligned */

    Tensor view; /* the result, within the buffer */
    int64_t bytes_read;
} ContainerRead;

/* From a verified container, on any thread. It gives only bytes that match the index. */
MUST_CHECK bool container_read_rows(const Container *container, ContainerRead *fetch, Error *error);

/* Aligned bytes of a file, unchecked. */
MUST_CHECK bool container_read_bytes(const ContainerFile *file, Range bytes, char *buffer, Error *error);

/* Aligned host memory, which lasts as long as the pool. */
char *container_buffer_alloc(Pool *pool, int64_t bytes);

/* Of the tensors only the names, types and sizes count. `produce` fills `stored` with the stored rows from `first_row`,
 * a few MiB at a time and never of two matrices at once. */
typedef struct {
    ContainerTensor *tensors;
    int count;
    bool (*produce)(void *context, int index, int64_t first_row, Tensor stored, Error *error);
    void *context;
    CheckpointAssets assets;
    json_t *stored_types;   /* as in a checkpoint's manifest */
    int64_t max_file_bytes; /* a file has more only if one tensor has */
} ContainerContent;

/* Creates the folder. The same content gives the same bytes. */
MUST_CHECK bool container_write(const char *folder, const ContainerContent *content, Error *error);
