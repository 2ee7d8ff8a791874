/* The codebook of the decode scheme of proofs: points on the unit sphere. Each step quantizes a sample of the hidden
 * state to the nearest of them. */
#pragma once

#include "core/memory/pool.h"
#include "core/sha256.h"

enum { CODEBOOK_POINTS = 16, CODEBOOK_WIDTH = 256 };

/* The SHA-256 of the points in the file that Gonka's network has frozen. Those of codebook_build have another. */
#define NETWORK_CODEBOOK_DIGEST "2201d1093583f43f328dd4643ddf1f34737f6da8c1956395c43fd093e357e34f"

typedef struct {
    float points[CODEBOOK_POINTS][CODEBOOK_WIDTH];
} Codebook;

/* Computes the points by the protocol's published method, with the same bits on every machine. */
void codebook_build(Codebook *codebook);

/* Reads a PyTorch or safetensors file of one tensor, or a file of just the floats. */
MUST_CHECK bool codebook_read(const char *path, Codebook *codebook, Error *error);

Digest codebook_digest(const Codebook *codebook);

/* Sets `scores` to a unit vector's cosine similarity with each point. Returns the best, and on a tie the lower. */
int codebook_nearest(const Codebook *codebook, const float *vector, float scores[CODEBOOK_POINTS]);
