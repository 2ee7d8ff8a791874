/* Divides a rank's weights into those that stay resident and tiles that are read when they are needed, so that the
 * memory for weights saves the most reads. It only plans, and takes no memory for them. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"
#include "models/weights/streaming/readers.h"

/* What becomes of one parameter. Its rows are its holding's. */
typedef struct {
    Holding holding;
    Use use;
    int64_t matrix_rows;   /* of an expert; else all */
    int64_t tile_rows;     /* at most; tiles start afresh with each run and each expert */
    int64_t resident_rows; /* the first so many */
} Portion;

typedef struct {
    Portion *portions; /* for each parameter; one that this rank does not hold has no rows */
    int count;
    Slots ring;           /* for tiles that are swept */
    Slots picks;          /* for tiles that the data chooses, and to keep those of much used experts */
    int64_t room_bytes;   /* of each reader */
    int64_t device_bytes; /* for the tile in use, where the device has memory of its own */

    int64_t resident, staging, cache; /* in bytes */
    int64_t streamed;                 /* bytes that every pass reads */
} Division;

/* Within `bytes`, unless that is too little, when it is the smallest division that works. `uses` has an entry for each
 * parameter. */
Division division_plan(Pool *pool, const Placement *place, const Container *container, const Use *uses, bool on_host,
                       int64_t bytes);

static inline int64_t division_bytes(const Division *division)
{
    return division->resident + division->staging + division->cache;
}

static inline bool portion_is_streamed(const Portion *portion)
{
    return portion->resident_rows < portion->holding.shape.rows;
}

/* The tile that holds a row, resident or not. */
Tile portion_tile_at(const Portion *portion, int64_t row);
