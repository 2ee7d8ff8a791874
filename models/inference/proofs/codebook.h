/* The points on a sphere to which the decode scheme snaps a state. */
#pragma once

#include "core/memory/pool.h"
#include "core/sha256.h"

enum { CODEBOOK_POINTS = 16, CODEBOOK_WIDTH = 256 };

/* Of the points in the file that the network has frozen. A build from the recipe has another. */
#define NETWORK_CODEBOOK_DIGEST "2201d1093583f43f328dd4643ddf1f34737f6da8c1956395c43fd093e357e34f"

typedef struct {
    float points[CODEBOOK_POINTS][CODEBOOK_WIDTH];
} Codebook;

/* From the published recipe, with the same bits on every machine. */
void codebook_build(Codebook *codebook);

/* From a PyTorch or safetensors file of one tensor, or from just the floats. */
MUST_CHECK bool codebook_read(const char *path, Codebook *codebook, Error *error);

Digest codebook_digest(const Codebook *codebook);

/* Scores a unit vector against each point, and gives the best; on a tie, the lower. */
int codebook_nearest(const Codebook *codebook, const float *vector, float scores[CODEBOOK_POINTS]);
