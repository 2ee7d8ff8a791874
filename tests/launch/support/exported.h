/* The tensors of an export, and a small model to which tokens can be added. */
#pragma once

#include "tests/launch/support/shell.h"

typedef struct {
    const float *values;
    int64_t rows, columns;
} Matrix;

/* Reads a tensor, which must exist, from a file of weights or a model's folder. */
Matrix matrix_read(const char *path, const char *name);

bool matrix_rows_equal(Matrix a, Matrix b, Range rows);

/* Copies one of MODELS to "base", with a tokenizer of 257 ids: the bytes, and <|endoftext|>. The models have 259 rows,
 * so two are spare. */
void base_with_tokenizer_create(const char *family);
