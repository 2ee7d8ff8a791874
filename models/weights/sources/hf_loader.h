/* Reads a model's tensors from files in transformers' names and layouts, by the family's schema. */
#pragma once

#include "models/families/schemas/schema.h"
#include "models/weights/formats/tensor_file.h"

#define TENSOR_MISSING "%s lacks the tensor %s, which the config asks for"
#define TENSOR_UNEXPECTED "%s holds the tensor %s, for which the config has no place"

/* Gives a file's tensors the names that the schema has for them. */
void hf_loader_rename(Pool *pool, const Schema *schema, TensorFile *file);

/* Finds each of the schema's tensors in the file, or for a piece the tensor that it is cut from. One that is missing,
 * of another shape, or left over is an error. */
MUST_CHECK bool hf_loader_match(Pool *pool, const Schema *schema, const TensorFile *file, const StoredTensor ***stored,
                                Error *error);

MUST_CHECK bool hf_loader_read_slice(const Schema *schema, const StoredTensor *const *stored, Backend *backend,
                                     const Slice *slice, Error *error);

/* The dimensions and the shape with which it is stored. */
StoredTensor hf_tensor_stored_shape(const HfTensor *upstream);

/* `from` is [rows, columns] and `to` [columns, rows]. The rows of `to` lie `stride` apart. */
void floats_transpose(float *to, int64_t stride, const float *from, int64_t rows, int64_t columns);
