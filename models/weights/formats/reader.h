/* What the readers of the file formats share. Each appends one file's tensors to a list, under the names that they have
 * there. It leaves it to its caller to name the file in an error. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "core/io/file.h"
#include "models/weights/formats/dtypes.h"

/* These limits hold for each safetensors header, index of shards or pickle. */
enum { MAX_HEADER_BYTES = 64 * MIB, MAX_HEADER_VALUES = 4000000 };

#define MAX_TENSOR_ELEMENTS ((int64_t)1 << 48)

/* Where a tensor's elements lie in its file. */
typedef struct TensorStorage {
    int64_t offset;                  /* of the first element in the file, in bytes */
    int element_size;                /* in bytes */
    int64_t strides[MAX_DIMENSIONS]; /* in elements */
} TensorStorage;

typedef struct {
    Pool *pool;    /* for what the list keeps */
    Pool *scratch; /* freed after this file */
    const char *path;
    FILE *file; /* open, and at its start */
    int64_t size;
    TensorFile *tensors; /* the list to append to */
} TensorFileReader;

MUST_CHECK bool safetensors_read(const TensorFileReader *reader, Error *error);
MUST_CHECK bool torch_zip_read(const TensorFileReader *reader, Error *error);
MUST_CHECK bool torch_legacy_read(const TensorFileReader *reader, Error *error);

/* Appends a copy of a tensor to the list. */
void tensor_reader_add(const TensorFileReader *reader, StoredTensor tensor, TensorStorage storage);

/* Multiplies `values`, a rectangle of an FP8 tensor, by the scales of their blocks. */
MUST_CHECK bool fp8_scales_apply(const StoredTensor *tensor, Range rows, Range columns, float *values, Error *error);

/* Refuses a shape with too many dimensions or elements, or a negative size. */
MUST_CHECK bool stored_check_shape(const StoredTensor *tensor, Error *error);

/* Parses JSON within the limits above. The pool owns the result. */
MUST_CHECK bool header_json_parse(Pool *pool, Text text, json_t **root, Error *error);
