/* The Hugging Face loader reads a model's tensors from files in transformers' names and layouts. The family's schema
 * says which of them are fused, split, transposed or tied. */
#pragma once

#include "models/families/schemas/schema.h"
#include "models/weights/formats/tensor_file.h"

#define TENSOR_MISSING "%s lacks the tensor %s, which the config asks for"
#define TENSOR_UNEXPECTED "%s holds the tensor %s, for which the config has no place"

/* Gives a file's tensors the canonical names that the schema has for them. */
void hf_loader_rename(Pool *pool, const Schema *schema, TensorFile *file);

/* Sets `*stored` to the file's tensor for each of the schema's. A piece, such as one expert, may get the whole tensor
 * that contains it. A tensor that is missing, unexpected or of another shape is an error. */
MUST_CHECK bool hf_loader_match(Pool *pool, const Schema *schema, const TensorFile *file, const StoredTensor ***stored,
                                Error *error);

/* Checks that a file's tensor has the wanted shape, and a type that can be read. */
MUST_CHECK bool hf_loader_check_shape(Pool *pool, StoredTensor wanted, const StoredTensor *stored, Error *error);

/* Fills a slice on any device from the tensors that hf_loader_match found. */
MUST_CHECK bool hf_loader_read_slice(const Schema *schema, const StoredTensor *const *stored, Backend *backend,
                                     const Slice *slice, Error *error);

/* Returns the name and the shape that a tensor has in transformers' files. */
StoredTensor hf_tensor_stored_shape(const HfTensor *hf);

/* Transposes `from`, [rows, columns], into `to`, [columns, rows], whose rows lie `stride` apart. */
void floats_transpose(float *to, int64_t stride, const float *from, int64_t rows, int64_t columns);
