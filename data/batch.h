/* One step's sequences, over all ranks, in host memory. */
#pragma once

#include "core/pool.h"
#include "core/sha256.h"
#include "data/exhibit.h"

typedef struct {
    int64_t sequences, length;
    bool has_documents; /* a row may hold several, each from position 0 */
    Encoder encoder;
    int64_t encoder_length; /* the rows that a sequence has for its exhibits, a multiple of theirs if that is fixed */
} BatchShape;

enum { NO_PLACE = -1 };

/* A sequence's exhibits, one after another, each from position 0. Padding counts as one more, or where their length is
 * fixed as several. The nth document attends to the nth exhibit, and any further documents to the last. */
typedef struct {
    void *content;      /* [sequences][encoder_length] ids, or rows of features */
    int32_t *positions; /* [sequences][encoder_length] */
    int32_t *places;    /* [sequences][batch_exhibit_slots]: each spliced exhibit's first token, or NO_PLACE */
    int64_t *numbers;   /* likewise, to say which each is */
} BatchExhibits;

typedef struct {
    BatchShape shape;
    int32_t *ids, *targets, *positions; /* [sequences][length]; a target of IGNORED_TARGET is not counted */
    BatchExhibits exhibits;
    int *sources;        /* of each sequence */
    int32_t *lengths;    /* likewise, without its padding */
    uint64_t random_key; /* of the step, for dropout */
    bool is_partial;     /* this rank may have only its own rows, so it is told the count of targets */
    int64_t known_targets;
} Batch;

/* The spliced exhibits that a sequence has room for. */
static inline int64_t batch_exhibit_slots(BatchShape shape)
{
    if (shape.encoder.use != ENCODER_SPLICED)
        return 0;
    ASSERT(shape.encoder.exhibit_rows > 0);
    return shape.encoder_length / shape.encoder.exhibit_rows;
}

Batch batch_create(Pool *pool, BatchShape shape);

/* What a rank needs for batches: the one in training, and the one that is read ahead. */
int64_t batch_bytes(BatchShape shape);

/* Tokens of a stream of documents. */
typedef struct {
    const int32_t *tokens;
    int64_t count;
    int32_t padding;
    const bool *is_last; /* which tokens end a document; NULL if the documents see each other */
} Window;

/* Fills a row from the start of `window`: each token's target is the next. A short window is padded. */
void batch_fill_row(Batch *batch, int64_t row, Window window);

/* Sets a row's exhibits, which must fit, and pads them with zeros. */
void batch_fill_exhibits(Batch *batch, int64_t row, Exhibits exhibits);

/* Moves on to a row's next document, or gives false at its padding. Start with no tokens at the row's first. */
MUST_CHECK bool batch_next_document(const Batch *batch, int64_t row, Range *document);

/* Likewise the next prompt among a row's exhibits, of which each document has one if the encoder reads them. */
Range batch_next_prompt(const Batch *batch, int64_t row, Range prompt);

/* Over all ranks' rows. */
int64_t batch_count_targets(const Batch *batch);
Digest batch_digest(const Batch *batch);
