/* The columns that mean something in a record, and the column mapping: the names that a source's files have for them.
 */
#pragma once

#include "core/config/fields.h"

typedef enum {
    COLUMN_TEXT,
    COLUMN_MESSAGES,
    COLUMN_CONVERSATIONS,
    COLUMN_PROMPT,
    COLUMN_COMPLETION,
    COLUMN_INSTRUCTION,
    COLUMN_INPUT,
    COLUMN_OUTPUT,
    COLUMN_SYSTEM,
    COLUMN_HISTORY,
    COLUMN_TOOLS,
    COLUMN_TEMPLATE_KWARGS,
    COLUMN_IMAGES,
    COLUMN_LABEL,
    COLUMN_WEIGHT,
    COLUMN_LOSS_WEIGHT,
    COLUMN_LOSS_MASK,
    COLUMN_LOSS,
    COLUMN_TRAIN,
    COLUMN_MASK,
    COLUMN_CHOSEN, /* SFT reads none of these three */
    COLUMN_REJECTED,
    COLUMN_ANSWER,
    COLUMN_ROLE, /* this and the next are keys of a message */
    COLUMN_CONTENT,
    COLUMN_COUNT,
} ColumnId;

typedef struct {
    const char *names[COLUMN_COUNT]; /* NULL for our own name, and empty for a column to ignore */
} ColumnMapping;

/* The keys of a source's `columns`: a row for each ColumnId, in that order, whose key is our name for it. */
extern const Field column_fields[];

/* Returns what the files call a column. It is empty if the column is ignored, or if its name is given to another.
 * `answer` keeps its name even then, since a reward may need what a chat has as its output. */
const char *column_mapping_name(const ColumnMapping *columns, ColumnId column);

/* Returns a bit for each of a record's columns that the mapping gives a name. Given a `record`, only those that it has.
 */
uint32_t column_mapping_bits(const ColumnMapping *columns, const json_t *record);

/* Returns the record with our names for its columns. It lasts as long as both the pool and `record`. */
json_t *column_mapping_apply(Pool *pool, const ColumnMapping *columns, json_t *record);

/* The dataset formats, such as ShareGPT and Alpaca, that a record may come in. */
typedef enum {
    FORM_TEXT,
    FORM_MESSAGES,
    FORM_SHAREGPT,
    FORM_ALPACA,
    FORM_PROMPT_COMPLETION,
    FORM_LABELS, /* an image and its class */
    FORM_PREFERENCE,
    FORM_PROMPT,
    FORM_COUNT,
} RecordForm;

/* The names that caches and statistics have for the forms. */
extern const char *const form_names[FORM_COUNT];
