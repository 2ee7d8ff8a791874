/* A sequence is the scheduler's state for one request: its tokens, its block table, and how far it has been computed.
 * As in vLLM's V1 scheduler, there is no prefill phase and decode phase: `num_computed_tokens` just catches up with the
 * tokens. */
#pragma once

#include "models/inference/engine/block_pool.h"
#include "models/inference/engine/request.h"
#include "models/inference/engine/scheduled_batch.h"

typedef struct Sequence {
    EngineRequest *request;
    Tokens tokens;                /* the prompt, and the tokens generated so far */
    int64_t max_length;           /* it finishes when it has this many tokens */
    int64_t num_computed_tokens;  /* their keys and values are in the KV cache, or in a batch in flight */
    int64_t next_output_position; /* the first position whose logits are wanted and not yet scheduled */

    int32_t *block_table;
    int64_t cross_attention_blocks; /* this many of the first blocks hold the encoder input's keys and values */
    int64_t num_blocks;             /* 0 while it waits */
    PrefixId prefix;                /* up to its last full block */
    Digest *encoder_digests;        /* for each encoder input, of that one and all before it */

    int chunks_in_flight; /* scheduled, but without their outputs yet */
    bool started, finished;
    FinishReason finish_reason;
    int64_t arrival; /* how many requests the engine had before it */
    struct Sequence *older, *younger;
    Pool pool; /* holds the sequence itself too */
} Sequence;

static inline PriorityClass sequence_priority(const Sequence *sequence)
{
    return sequence->request->priority;
}

/* A sequence runs while it holds KV blocks. Otherwise it waits, to be admitted or after a preemption. */
static inline bool sequence_is_running(const Sequence *sequence)
{
    return sequence->num_blocks > 0;
}

/* Whether a token is sampled from the logits at `position`. If not, they give the next prompt token's logprob. */
static inline bool sequence_samples_at(const Sequence *sequence, int64_t position)
{
    return position + 1 >= sequence->request->prompt.count;
}

/* Whether the token that follows `position` is the last that the sequence may have. */
static inline bool sequence_ends_after(const Sequence *sequence, int64_t position)
{
    return position + 2 == sequence->max_length;
}

/* Returns how many tokens are ready to be computed. The very last token never is, since nothing follows it. */
static inline int64_t sequence_num_new_tokens(const Sequence *sequence)
{
    if (sequence->finished)
        return 0;
    return min_i64(sequence->tokens.count, sequence->max_length - 1) - sequence->num_computed_tokens;
}

Sequence *sequence_create(EngineRequest *request, BatchLimits limits);
void sequence_free(Sequence *sequence);

/* Returns the host memory that a waiting request takes. The plan covers what running ones take besides. */
int64_t sequence_waiting_bytes(const EngineRequest *request);

/* Only the first reason counts. */
void sequence_finish(Sequence *sequence, FinishReason reason);

/* Returns the KV blocks that a waiting sequence needs to start. A background one takes all that it will ever need. */
int64_t sequence_blocks_to_start(const Sequence *sequence);

/* Returns how many tokens a waiting sequence would find in the prefix cache. */
int64_t sequence_cached_tokens(Sequence *sequence, const BlockPool *block_pool, const EncoderConfig *encoder);

/* Returns how many it would find once `earlier` has been computed. */
int64_t sequence_shared_tokens(Sequence *sequence, Sequence *earlier, const EncoderConfig *encoder);

/* Allocates the blocks that it needs to start, or returns false. It reuses the longest cached prefix whose logits are
 * not wanted. */
bool sequence_alloc_blocks(Sequence *sequence, BlockPool *block_pool, const EncoderConfig *encoder);
void sequence_release_blocks(Sequence *sequence, BlockPool *block_pool);

/* Whether two requests have the same prompt, and may share its keys and values. Such requests, one after another, form
 * a group: the samples of a prompt. */
bool requests_share_prompt(const EngineRequest *a, const EngineRequest *b);

/* The prefix cache has only full blocks. A sequence that has just got its blocks calls this to copy the rest of its
 * prompt from the one before it in its group, and then computes only the last token, whose logits it needs. */
void sequence_copy_prompt_tail(Sequence *sequence, ScheduledBatch *batch);

/* Adds as many new tokens as fit into the batch (chunked prefill), or returns false if none does. `*outputs` becomes
 * the positions whose logits or hidden states the batch will give. */
bool sequence_schedule_chunk(Sequence *sequence, BlockPool *block_pool, ScheduledBatch *batch, Range *outputs);

/* Appends the token that was sampled at `position`, calls `on_token`, and checks whether the sequence has finished.
 * Returns whether that was a generated token. */
bool sequence_emit(Sequence *sequence, int64_t position, const SamplerOutput *output);
