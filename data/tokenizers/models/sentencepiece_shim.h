/* A C interface to libsentencepiece, whose own is C++. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct Spm Spm;

typedef struct {
    int32_t count;
    int32_t bos, eos; /* -1 if the model has none */
} SpmIds;

typedef struct {
    const char *bytes;
    size_t size;
    bool special; /* a control piece, or the unknown one */
} SpmPiece;

/* Returns NULL if the bytes are not a model. */
Spm *spm_open(const char *bytes, size_t size);
void spm_close(void *spm);

SpmIds spm_ids(const Spm *spm);
SpmPiece spm_piece(const Spm *spm, int32_t id);

/* Writes the first `capacity` of the text's ids, and returns the number of all, or -1 on failure. Threads may share a
 * model. */
int64_t spm_encode(const Spm *spm, const char *bytes, size_t size, int32_t *ids, size_t capacity);

#ifdef __cplusplus
}
#endif
