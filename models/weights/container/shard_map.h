/* Where in a container lies what one rank holds of a parameter. Its rows count those that fill up an expert's panels.
 */
#pragma once

#include "models/families/schemas/schema.h"
#include "models/weights/container/container.h"

/* Rows that are neighbours in the container too. */
typedef struct {
    Range rows;
    const ContainerTensor *tensor;
    int64_t first_stored_row;
} ShardSegment;

typedef struct {
    const Container *container;
    Tensor shape;
    Range columns; /* of the stored ones */
    ShardSegment segments[MAX_FUSED_PARTS];
    int segment_count;
} ShardMap;

/* Checks that a container has all of a model's tensors in their shapes, and no others but those that the schema
 * ignores. */
MUST_CHECK bool container_match_model(const Container *container, const Model *model, const Schema *schema,
                                      Error *error);

ShardMap shard_map_create(const Container *container, const ParameterSpec *spec, Leaves leaves);

const ShardSegment *shard_map_segment_at(const ShardMap *holding, int64_t row);

/* Whether the stored panels can be used as they are, for any rows of one run that are whole panels from its start. */
bool shard_map_is_zero_copy(const ShardMap *holding);

/* The least room in which it can be read: one stored panel. */
int64_t shard_map_min_staging_bytes(const ShardMap *holding);

/* Aligned host memory for reads to pass through. */
typedef struct {
    char *memory;
    int64_t bytes;
    int64_t bytes_read; /* so far */
} StagingBuffer;

/* Fills `to`, on the host, with the rows from `first_row`. */
MUST_CHECK bool shard_map_read_rows(const ShardMap *holding, int64_t first_row, Tensor to, StagingBuffer *room,
                                    Error *error);

/* The same for `to` on a device, in pieces. It needs SHARD_LOAD_STAGING_BYTES or two panels of the host's memory. */
MUST_CHECK bool shard_map_load(const ShardMap *holding, Backend *backend, Tensor to, int64_t *bytes_read, Error *error);

enum { SHARD_LOAD_STAGING_BYTES = 4 * MIB };

/* Fills a slice of floats, in any place. */
MUST_CHECK bool container_read_slice(const Container *container, Backend *backend, const Slice *slice, Error *error);
