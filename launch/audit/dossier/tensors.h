/* A checkpoint's whole tensors, read a portion at a time, whatever layout wrote them. */
#pragma once

#include "launch/audit/dossier/dossier.h"

/* Those that the manifest's config calls for, with their shapes and no values. */
MUST_CHECK bool tensors_list(Pool *pool, const Saved *saved, SliceList *tensors, Error *error);

/* Whole rows of several tensors, so that a checkpoint of many files is not opened again for each. */
typedef struct {
    SliceList tensors;
    int next;
    int64_t next_row;
    float *values;
    int64_t capacity;

    SliceList slices; /* of the present portion */
    int first;        /* the tensor of its first slice; each further slice is of the next */
} Portions;

Portions portions_begin(Pool *pool, SliceList tensors);
bool portions_remain(const Portions *portions);

/* `host` is a back end on the host. The checkpoint's files should have passed `files_fault`, since HDF5 may crash on
 * damaged ones. */
MUST_CHECK bool portions_read(Portions *portions, Backend *host, const Saved *saved, Error *error);

/* What is wrong with one of the files that a manifest lists, or NULL. */
const char *file_fault(Pool *pool, const Saved *saved, const CheckpointFile *file);

/* The same for the first of its tensors' files that has a fault. */
const char *files_fault(Pool *pool, const Saved *saved);

/* A back end for reading and hashing, which the pool closes. */
MUST_CHECK bool host_open(Pool *pool, int threads, Backend **host, Error *error);
