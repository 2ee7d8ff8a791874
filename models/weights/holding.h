/* Where in a container lies what one rank holds of a parameter. Its rows count those that fill up an expert's panels.
 */
#pragma once

#include "models/families/schema.h"
#include "models/weights/container/container.h"

/* Rows that are neighbours in the container too. */
typedef struct {
    Range rows;
    const ContainerTensor *tensor;
    int64_t first_stored;
} HeldRun;

typedef struct {
    const Container *container;
    Tensor shape;
    Range columns; /* of the stored ones */
    HeldRun runs[MOST_PARTS];
    int run_count;
} Holding;

/* Checks that a container has all of a model's tensors in their shapes, and no others but those that the schema
 * ignores. */
MUST_CHECK bool holding_match(const Container *container, const Model *model, const Schema *schema, Error *error);

Holding holding_of(const Container *container, const ParameterSpec *spec, Leaves leaves);

const HeldRun *holding_run_at(const Holding *holding, int64_t row);

/* Whether the stored panels can be used as they are, for any rows of one run that are whole panels from its start. */
bool holding_lies_ready(const Holding *holding);

/* The least room in which it can be read: one stored panel. */
int64_t holding_least_room(const Holding *holding);

/* Aligned host memory for reads to pass through. */
typedef struct {
    char *memory;
    int64_t bytes;
    int64_t bytes_read; /* so far */
} Room;

/* Fills `to`, on the host, with the rows from `first_row`. */
MUST_CHECK bool holding_gather(const Holding *holding, int64_t first_row, Tensor to, Room *room, Error *error);

/* The same for `to` on a device, in pieces. It needs HOLDING_LOAD_BYTES or two panels of the host's memory. */
MUST_CHECK bool holding_load(const Holding *holding, Backend *backend, Tensor to, int64_t *bytes_read, Error *error);

enum { HOLDING_LOAD_BYTES = 4 * MIB };

/* Fills a slice of floats, in any place. */
MUST_CHECK bool holding_read_slice(const Container *container, Backend *backend, const Slice *slice, Error *error);
