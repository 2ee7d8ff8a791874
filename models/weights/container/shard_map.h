/* A shard map says where one tensor-parallel rank's partition of a parameter lies in a container, and reads it from
 * there. Its rows count the padding that starts each expert on a new panel. */
#pragma once

#include "models/families/schemas/schema.h"
#include "models/weights/container/container.h"

/* The rank's rows of one part of a fused parameter, such as Q in QKV. They are contiguous in the container too. */
typedef struct {
    Range rows; /* within the rank's partition */
    const ContainerTensor *tensor;
    int64_t first_stored_row; /* within `tensor` */
} ShardSegment;

typedef struct {
    const Container *container;
    Tensor shape;  /* of the rank's partition, in the container's dtype and layout */
    Range columns; /* the stored columns that the rank holds */
    ShardSegment segments[MAX_FUSED_PARTS];
    int segment_count;
} ShardMap;

/* Checks that a container has all of a model's tensors in their shapes, and no others but those that the schema
 * ignores. */
MUST_CHECK bool container_match_model(const Container *container, const Model *model, const Schema *schema,
                                      Error *error);

/* Maps the partition of the rank that owns `leaves`. The container must match the model, but for rows that added
 * tokens have brought, which read as zeros. */
ShardMap shard_map_create(const Container *container, const ParameterSpec *spec, Leaves leaves);

const ShardSegment *shard_map_segment_at(const ShardMap *map, int64_t row);

/* Returns whether stored panels can be used just as they are read: the rank holds all columns, and each segment starts
 * on a panel. */
bool shard_map_is_zero_copy(const ShardMap *map);

/* Returns the smallest staging buffer that the partition can be read through, which holds one stored panel. */
int64_t shard_map_min_staging_bytes(const ShardMap *map);

/* Aligned host memory that reads pass through. */
typedef struct {
    char *memory;
    int64_t bytes;
    int64_t bytes_read; /* from the disk so far */
} StagingBuffer;

/* Fills `to`, on the host, with the partition's rows from `first_row`. */
MUST_CHECK bool shard_map_read_rows(const ShardMap *map, int64_t first_row, Tensor to, StagingBuffer *staging,
                                    Error *error);

/* Fills `to`, on the backend's device, with the partition's rows from `first_row`. It needs SHARD_LOAD_STAGING_BYTES of
 * host memory, or two panels if that is more. */
MUST_CHECK bool shard_map_load(const ShardMap *map, Backend *backend, int64_t first_row, Tensor to, int64_t *bytes_read,
                               Error *error);

enum { SHARD_LOAD_STAGING_BYTES = 4 * MIB };

/* Fills a slice on any device with its values, dequantized or upcast through f32. */
MUST_CHECK bool container_read_slice(const Container *container, Backend *backend, const Slice *slice, Error *error);
