/* A container is MINX's format for weight streaming. It holds named tensors in the layout that the kernels read, so
 * that any of their rows can come straight from the disk by direct I/O. An index maps each tensor to an aligned range
 * of a file, with a SHA-256 for every region of about 16 MiB. This header knows no model; shard_map.h does. */
#pragma once

#include <sys/stat.h>

#include "core/log.h"
#include "parallel/checkpoint/checkpoint.h"

#define CONTAINER_INDEX "container.json"
#define CONTAINER_SELF_DIGEST_KEY "self_sha256"

enum {
    CONTAINER_FORMAT_VERSION = 2,
    CONTAINER_ALIGNMENT = 4 * KIB, /* tensors, regions and direct reads are all aligned to this */
};

/* One entry of the index. Its "stored rows" also count the zeros that pad each matrix to whole panels. */
typedef struct {
    const char *name;
    DType dtype;
    int64_t rows, columns;
    int64_t matrices; /* one for each expert, else 1. They share the rows, and each starts on a new panel */
    bool in_panels;   /* otherwise the tensor is one row-major matrix in f32 */

    int64_t file;               /* an index into Container.files */
    int64_t offset;             /* in that file, in bytes */
    int64_t region_rows;        /* the stored rows in each region */
    const Node *region_digests; /* [region] */
} ContainerTensor;

typedef struct {
    const char *name;
    int64_t bytes;
    const char *sha256; /* only an asset has one */

    /* The path is set with the index. container_verify opens a file of tensors, and sets the rest. */
    const char *path;
    int descriptor;
    bool is_direct;     /* whether reads bypass the page cache (O_DIRECT) */
    struct stat status; /* when it was opened */
} ContainerFile;

typedef struct RegionTracker RegionTracker;

typedef struct {
    Pool *pool;
    const char *folder;
    const Node *index;
    Digest digest; /* the SHA-256 of the index */
    ContainerFile *files, *assets;
    ContainerTensor *tensors; /* sorted by name */
    int file_count, asset_count, tensor_count;
    bool verified;
    const char *record_path;       /* the cached record of the verification, or NULL */
    RegionTracker *region_tracker; /* see regions.h */
} Container;

/* Returns the index's name for a dtype, or NULL if a container cannot hold that dtype. */
const char *container_type_name(DType dtype);

/* Returns the tensor's shape in stored rows, without data. */
Tensor container_shape(const ContainerTensor *tensor);

/* Returns the size of one panel, which is PANEL_ROWS rows. */
static inline int64_t panel_bytes(Tensor shape)
{
    return tensor_bytes(tensor_slice_rows(shape, (Range){0, PANEL_ROWS}));
}

/* Returns where some stored rows lie in their file. If they end the tensor, this includes the padding after it. */
Range container_byte_range(const ContainerTensor *tensor, Range rows);

/* Hashes a parsed index, so that the digest depends on its content and not on its white space. */
Digest container_index_digest(const json_t *index);

bool path_is_container(const char *folder);

/* Reads and checks the index, and the small files beside it, such as the config and the tokenizer. The container
 * lasts as long as the pool. */
MUST_CHECK bool container_open(Pool *pool, const char *folder, Container *container, Error *error);

/* Returns the tensor of that name, or NULL. */
const ContainerTensor *container_find(const Container *container, const char *name);

typedef enum {
    VERIFY_UNLESS_RECORDED, /* skips the wait if an earlier process verified this index and these very files */
    VERIFY_ALWAYS,
} ContainerVerifyMode;

/* Opens the files of tensors, and checks every byte through those descriptors. If a record is accepted instead, each
 * region is checked when it is first read. */
MUST_CHECK bool container_verify(Log *log, Container *container, ContainerVerifyMode mode, Error *error);

/* Checks the regions of some stored rows on several threads, which is quicker than leaving that to their reads. */
MUST_CHECK bool container_verify_rows(const Container *container, const ContainerTensor *tensor, Range rows,
                                      Error *error);

/* Returns the size of the buffer that container_read_rows needs for so many bytes of a tensor. */
static inline int64_t container_buffer_bytes(int64_t bytes)
{
    return round_up(bytes, CONTAINER_ALIGNMENT) + CONTAINER_ALIGNMENT;
}

/* A read of some stored rows, which must start on a panel. Columns outside `columns` may be left unread. */
typedef struct {
    const ContainerTensor *tensor;
    Range rows, columns;
    char *buffer; /* from container_buffer_alloc */

    Tensor view; /* the result, which points into the buffer */
    int64_t bytes_read;
} ContainerRead;

/* Reads from a verified container, on any thread. It returns only bytes that match the index's digests. */
MUST_CHECK bool container_read_rows(const Container *container, ContainerRead *read, Error *error);

/* Reads an aligned range of a file, and checks no digest. */
MUST_CHECK bool container_read_bytes(const ContainerFile *file, Range bytes, char *buffer, Error *error);

/* Returns host memory that is aligned for direct I/O, and lasts as long as the pool. */
char *container_buffer_alloc(Pool *pool, int64_t bytes);

/* What container_write stores. The caller gives each tensor's name, dtype and shape, and the writer places it.
 * `produce` fills `stored` with the stored rows from `first_row`, a few MiB at a time and never of two matrices at
 * once. */
typedef struct {
    ContainerTensor *tensors;
    int count;
    bool (*produce)(void *context, int index, int64_t first_row, Tensor stored, Error *error);
    void *context;
    CheckpointAssets assets;
    json_t *stored_types;   /* as in a checkpoint's manifest */
    int64_t max_file_bytes; /* only a tensor that is larger by itself exceeds this */
} ContainerContent;

/* Creates the folder and writes the container. The same content gives the same bytes. */
MUST_CHECK bool container_write(const char *folder, const ContainerContent *content, Error *error);
