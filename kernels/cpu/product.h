/* A matrix product as a grid of tasks, so that the threads can share one product, or those of many experts. */
#pragma once

#include "kernels/cpu/runs.h"
#include "kernels/cpu/tile.h"

typedef struct {
    Grid (*plan)(Tensor out, const RunList *runs, int threads);
    void (*run)(const MatmulArgs *piece, const RunList *runs, float *scratch);
} ProductMethod;

/* For a right factor in rows, which it packs, and for one that already lies in the panels of a stored matrix. */
extern const ProductMethod VECTOR_NAME(packing_product), VECTOR_NAME(stored_product);
