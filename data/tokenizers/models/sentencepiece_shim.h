/* libsentencepiece, whose interface is C++, for C. */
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

/* NULL if the bytes are no model. */
Spm *spm_open(const char *bytes, size_t size);
void spm_close(void *spm);

SpmIds spm_ids(const Spm *spm);
SpmPiece spm_piece(const Spm *spm, int32_t id);

/* Gives the count of the text's ids, of which it writes the first `room`; or -1. Many threads may share a model. */
int64_t spm_encode(const Spm *spm, const char *bytes, size_t size, int32_t *ids, size_t room);

#ifdef __cplusplus
}
#endif
