/* Reads and writes other programs' files of named tensors: safetensors and PyTorch state dicts, as one file or as
 * shards with an index. Opening reads only their headers, and reading fetches only the bytes that are asked for. A
 * tensor that PyTorch saved on its own is named "tensor". */
#pragma once

#include "core/error.h"
#include "core/memory/pool.h"

enum { MAX_DIMENSIONS = 8 };

typedef enum {
    STORED_F32,
    STORED_BF16,
    STORED_F16,
    STORED_INTEGER, /* of 32 or 64 bits, signed */
    STORED_OTHER,   /* listed, but cannot be read */
} StoredType;

/* "f32", "bf16" and "f16", then NULL. */
extern const char *const stored_type_names[];

/* A tensor in a file. It is read as a matrix: the last dimension is the columns, and all before it are the rows. */
typedef struct StoredTensor {
    const char *name;
    StoredType type;
    int dimensions;
    int64_t shape[MAX_DIMENSIONS];
    const char *type_name; /* as its file spells it */
    const char *path;
    const struct TensorStorage *storage;
    const struct StoredTensor *scales; /* one for each block of an FP8 matrix, which then reads as f32 */
    int64_t scale_block[2];            /* the rows and columns of such a block */
    bool reads_scales;                 /* each element reads as its scale, in place of its value */
    bool is_in_zip;
} StoredTensor;

typedef struct {
    const char *path;      /* of the file or the index */
    StoredTensor *tensors; /* sorted by name */
    int count;
} TensorFile;

/* Lists the tensors at `path`: a file of weights, an index of shards, or a folder in Hugging Face's layout. */
MUST_CHECK bool tensor_file_open(Pool *pool, const char *path, TensorFile *file, Error *error);

/* Attaches to each FP8 (E4M3) matrix the tensor NAME_scale_inv, which leaves the list. An element then reads as its
 * stored value times its block's scale, rounded to f32. */
MUST_CHECK bool tensor_file_attach_fp8_scales(Pool *pool, TensorFile *file, const int64_t block[2], Error *error);

/* The names that transformers gives weights or their index, in the order of its preference, and then NULL. */
extern const char *const hf_weight_file_names[];

/* Returns the file that `transformers_weights` in a folder's config.json names in place of those, or NULL. */
const char *hf_folder_configured_weights(Pool *pool, const char *folder);

/* Returns the path of the weights or their index in a folder of Hugging Face's layout, or NULL. */
const char *hf_folder_find_weights(Pool *pool, const char *folder);

/* Checks the file that holds a tensor, if its format has checksums, as torch.save's zip archive does. `rank_count`
 * callers, each with its own `rank`, check all of it between them. */
MUST_CHECK bool stored_file_verify(const StoredTensor *tensor, int rank, int rank_count, Error *error);

/* Call this after renaming tensors. */
void tensor_file_sort(TensorFile *file);

/* Returns the tensor of that name, or NULL. */
const StoredTensor *tensor_file_find(const TensorFile *file, const char *name);

/* These give the tensor's shape as a matrix. A vector is one row, and a scalar one element. */
int64_t stored_rows(const StoredTensor *tensor);
int64_t stored_columns(const StoredTensor *tensor);

/* Reads a rectangle into `values`, [rows, columns]. It upcasts bf16 and f16, which is exact. */
MUST_CHECK bool stored_read(const StoredTensor *tensor, Range rows, Range columns, float *values, Error *error);

/* Reads all of a tensor of integers. */
MUST_CHECK bool stored_read_integers(const StoredTensor *tensor, int64_t *values, Error *error);

typedef enum {
    FORMAT_SAFETENSORS,
    FORMAT_TORCH,
} TensorFormat;

/* Tensors to be written, of which only the name, type and shape count. `produce` is asked for a few MiB of whole rows
 * at a time, in order. Values are rounded to nearest, so one that was upcast from the same type gets its bits back,
 * even a NaN. A finite value that would round to infinity is refused. Only f32, bf16 and f16 can be written. */
typedef struct {
    const StoredTensor *tensors;
    int count;
    bool (*produce)(void *context, int index, Range rows, float *values, Error *error);
    void *context;
} TensorStream;

/* Creates one file, and syncs it. The same tensors give the same bytes. */
MUST_CHECK bool tensor_file_write(const char *path, TensorFormat format, const TensorStream *stream, Error *error);

/* Creates the files that transformers looks for in a folder: one, or an index and shards of up to `shard_bytes`. */
MUST_CHECK bool hf_folder_write_weights(const char *folder, TensorFormat format, const TensorStream *stream,
                                        int64_t shard_bytes, Error *error);
