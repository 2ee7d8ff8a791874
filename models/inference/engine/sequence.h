/* A request while the scheduler has it: its tokens, its pages, and how far it has got. */
#pragma once

#include "models/inference/engine/block_pool.h"
#include "models/inference/engine/request.h"

typedef struct Sequence {
    EngineRequest *request;
    Tokens tokens;                /* the prompt and the reply so far */
    int64_t max_length;           /* tokens that it may come to */
    int64_t num_computed_tokens;  /* tokens whose keys and values are in the cache, or on their way there */
    int64_t next_output_position; /* tokens whose logits have been asked for, or are not wanted */
    int32_t *block_table;
    int64_t cross_attention_blocks; /* the first so many hold the keys and values of the exhibit that it attends to */
    int64_t num_blocks;             /* 0 while it waits */
    PrefixId prefix;                /* up to its last full page */
    Digest *encoder_digests;        /* of each exhibit, with those before it */
    int chunks_in_flight;           /* orders under way that it has a part in */
    bool started, finished;
    FinishReason finish_reason;
    struct Sequence *older, *younger;
    Pool pool;
} Sequence;

typedef enum {
    PRIORITY_INTERACTIVE,
    PRIORITY_BACKGROUND, /* by a helm */
    PRIORITY_CLASS_COUNT,
} PriorityClass;

static inline PriorityClass sequence_priority(const Sequence *sequence)
{
    return sequence->request->helm ? PRIORITY_BACKGROUND : PRIORITY_INTERACTIVE;
}

/* Whether the logits at a position choose a token, or else score the prompt's. */
static inline bool sequence_samples_at(const Sequence *sequence, int64_t position)
{
    return position + 1 >= sequence->request->prompt.count;
}

/* The last token that a sequence may have is never fed, since nothing follows it. */
static inline int64_t sequence_num_new_tokens(const Sequence *sequence)
{
    return sequence->finished
               ? 0
               : min_i64(sequence->tokens.count, sequence->max_length - 1) - sequence->num_computed_tokens;
}

/* Its own pool holds it. */
Sequence *sequence_create(EngineRequest *request, BatchLimits room);

/* What it takes of the host's memory, beyond what the plan has for each sequence that runs. */
int64_t sequence_waiting_bytes(const EngineRequest *request);

/* Only the first ending counts. */
void sequence_finish(Sequence *sequence, FinishReason ending);

/* Those that it needs to start: a steered one takes all that it will ever need. */
int64_t sequence_blocks_to_start(const Sequence *sequence);

/* Gives it those pages or none, reusing those of its longest prefix that needs no logits. */
bool sequence_alloc_blocks(Sequence *sequence, BlockPool *pages, const EncoderConfig *encoder);
void sequence_release_blocks(Sequence *sequence, BlockPool *pages);

/* Adds as many of its tokens as the order has room for, if any, and says which positions the order will judge. */
bool sequence_schedule_chunk(Sequence *sequence, BlockPool *pages, ScheduledBatch *order, Range *judged);

/* Takes the sample of a judged position, and tells the request. Gives whether the reply has grown by a token. */
bool sequence_emit(Sequence *sequence, int64_t position, const SamplerOutput *sample);
