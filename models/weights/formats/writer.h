/* What the writers of the file formats share. Each creates one file, from some consecutive tensors of a stream. */
#pragma once

#include "core/io/file.h"
#include "models/weights/formats/dtypes.h"

typedef struct {
    Pool *pool; /* freed after this file */
    const char *path;
    const TensorStream *stream;
    const StoredTensor *tensors; /* this file's, among the stream's */
    int count;
    float *buffer; /* holds one chunk */
} TensorFileWriter;

MUST_CHECK bool safetensors_write(const TensorFileWriter *writer, Error *error);
MUST_CHECK bool torch_zip_write(const TensorFileWriter *writer, Error *error);

int64_t stored_bytes(const StoredTensor *tensor);

/* Produces the bytes of `tensors[index]` that follow its first `done`. They are valid until the next call. */
MUST_CHECK bool tensor_writer_next_chunk(const TensorFileWriter *writer, int index, int64_t done, Text *chunk,
                                         Error *error);

#define FAIL_WRITE(writer, error, cause) FAIL_RUN(error, "cannot write %s: %s", (writer)->path, cause)
