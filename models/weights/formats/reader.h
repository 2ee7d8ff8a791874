/* What the readers of the formats share. Each appends one file's tensors to a list, with their names as they stand
 * there, and leaves it to its caller to name the file in an error. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "core/io/file.h"
#include "models/weights/formats/dtypes.h"

/* For each table of contents: a safetensors header, an index or a pickle. */
enum { MAX_HEADER_BYTES = 64 * MIB, MAX_HEADER_VALUES = 4000000 };

#define MAX_TENSOR_ELEMENTS ((int64_t)1 << 48)

typedef struct TensorStorage {
    int64_t offset;   /* of the first element in the file, in bytes */
    int element_size; /* of an element */
    int64_t strides[MAX_DIMENSIONS];
} TensorStorage;

typedef struct {
    Pool *pool;    /* for what the list keeps */
    Pool *scratch; /* freed after this file */
    const char *path;
    FILE *file; /* at its start */
    int64_t size;
    TensorFile *tensors;
} TensorFileReader;

MUST_CHECK bool safetensors_read(const TensorFileReader *reading, Error *error);
MUST_CHECK bool torch_zip_read(const TensorFileReader *reading, Error *error);
MUST_CHECK bool torch_legacy_read(const TensorFileReader *reading, Error *error);

/* Appends a copy of a tensor to the list. */
void tensor_reader_add(const TensorFileReader *reading, StoredTensor tensor, TensorStorage storage);

/* Multiplies a rectangle of a tensor that has scales by them. */
MUST_CHECK bool fp8_scales_apply(const StoredTensor *tensor, Range rows, Range columns, float *values, Error *error);

/* Checks a shape that a file gave. */
MUST_CHECK bool stored_check_shape(const StoredTensor *tensor, Error *error);

/* JSON within the limits above. */
MUST_CHECK bool header_json_parse(Pool *pool, Text text, json_t **root, Error *error);
