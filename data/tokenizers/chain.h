/* Every part of a tokenizer is a step in a chain. A step takes a piece of text, and hands the next step what it makes
 * of it: a rewritten piece, or several smaller ones. The last step writes the output. A chain does not change once it
 * is read; all that a run changes is in its Flow. */
#pragma once

#include "data/tokenizers/pattern.h"

enum { CHAIN_MOST_STEPS = 64 };

typedef struct {
    Text text;
    bool first; /* it starts where the whole text does */
} Piece;

typedef struct Flow Flow;

typedef struct Step {
    void (*run)(Flow *flow, const struct Step *step, Piece piece);
    const void *data;
    Pattern pattern;
    Text text;
    int mode;
    int64_t growth; /* the most bytes that it makes of one; 0 if it adds none */
} Step;

typedef struct {
    Step steps[CHAIN_MOST_STEPS];
    int count;
} Chain;

struct Flow {
    const Chain *chain;
    Matcher matcher;
    Buffer rewritten[CHAIN_MOST_STEPS];
    Buffer work[3]; /* for the last step */
    int64_t size;   /* of the whole text */
    Buffer output;
    bool has_lost;
    int32_t lost; /* the first character for which the model had no token */
};

/* One type that a section of tokenizer.json may name. A table of them ends with a row that has no type. */
typedef struct PartType {
    const char *type;
    void (*read)(Reader *reader, const json_t *part, int mode, void *target);
    int mode;
} PartType;

/* Reads a part, or each of those that a Sequence lists under `list_key`. NULL is no part. */
void parts_read(Reader *reader, const json_t *part, const PartType *types, const char *list_key, void *target);

void chain_append(Reader *reader, Chain *chain, Step step);

/* Ends a chain whose output is text. */
void chain_append_collector(Reader *reader, Chain *chain);

Flow flow_begin(const Chain *chain);
void flow_end(Flow *flow);

/* The output, which lasts until the next run. */
Text flow_run(Flow *flow, Text text);

/* Hands a piece to the step after `step`, unless it is empty. */
static inline void flow_pass(Flow *flow, const Step *step, Piece piece)
{
    if (piece.text.size)
        step[1].run(flow, step + 1, piece);
}

static inline void flow_pass_slice(Flow *flow, const Step *step, Piece piece, int64_t first, int64_t end)
{
    flow_pass(flow, step, (Piece){text_slice(piece.text, first, end), piece.first && first == 0});
}

/* The step's own buffer, emptied. */
static inline Buffer *flow_buffer(Flow *flow, const Step *step)
{
    Buffer *buffer = &flow->rewritten[step - flow->chain->steps];
    buffer->size = 0;
    return buffer;
}

static inline void flow_emit(Flow *flow, int32_t id)
{
    BUFFER_PUSH(&flow->output, int32_t, id);
}

static inline void flow_lose(Flow *flow, int32_t character)
{
    flow->lost = flow->has_lost ? flow->lost : character;
    flow->has_lost = true;
}
