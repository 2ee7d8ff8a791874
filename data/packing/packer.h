/* The packer assigns records to rows, truncates or drops the overlong ones, and writes the rows to a table.
 * docs/reference/data.md has the format. */
#pragma once

#include "data/packing/packed_rows.h"

typedef struct {
    const Corpus *corpus;
    RowShape shape;
    PackingRules rules;
} PackingTask;

/* The TableBuilder for a PackingTask. */
MUST_CHECK bool packer_build_table(const void *task, const TableFile *file, Error *error);

/* Gives `packed` the columns and the counts of such a table. */
void packer_read_table(PackedRows *packed, Table *table);
