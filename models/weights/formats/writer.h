/* What the writers of the formats share. Each creates one file, from some consecutive tensors of a stream. */
#pragma once

#include "core/io/file.h"
#include "models/weights/formats/dtypes.h"

typedef struct {
    Pool *pool; /* freed after this file */
    const char *path;
    const TensorStream *stream;
    const StoredTensor *tensors; /* among the stream's */
    int count;
    float *buffer;
} TensorFileWriter;

MUST_CHECK bool safetensors_write(const TensorFileWriter *writing, Error *error);
MUST_CHECK bool torch_zip_write(const TensorFileWriter *writing, Error *error);

int64_t stored_bytes(const StoredTensor *tensor);

/* The bytes of `tensors[index]` that follow the `done` bytes of its earlier pieces. They last until the next call. */
MUST_CHECK bool tensor_writer_next_chunk(const TensorFileWriter *writing, int index, int64_t done, Text *piece,
                                         Error *error);

#define FAIL_WRITE(writing, error, cause) FAIL_RUN(error, "cannot write %s: %s", (writing)->path, cause)
