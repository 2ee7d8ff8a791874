/* One request's KV blocks, prefix-cache lookups, chunks and outputs. */
#include "models/inference/engine/sequence.h"

#include <math.h>
#include <string.h>

void sequence_finish(Sequence *sequence, FinishReason reason)
{
    if (sequence->finished)
        return;
    sequence->finished = true;
    sequence->finish_reason = reason;
}

static int64_t first_output_position(const EngineRequest *request)
{
    if (request->custom_input)
        return request->custom_input->first_output_position;
    return request->prompt_logprobs ? 0 : request->prompt.count - 1;
}

Sequence *sequence_create(EngineRequest *request, BatchLimits limits)
{
    Tokens prompt = request->prompt;
    int64_t max_tokens = request->max_tokens;
    ASSERT(prompt.count > 0 && prompt.count <= limits.max_model_len);
    if (request->custom_input)
        ASSERT(limits.extension && prompt.count + max_tokens - 1 <= limits.max_model_len);
    else
        max_tokens = min_i64(max_tokens, limits.max_model_len - prompt.count);

    Pool pool = {0};
    Sequence *sequence = POOL_NEW(&pool, Sequence, 1);
    *sequence = (Sequence){
        .request = request,
        .tokens = prompt,
        .max_length = prompt.count + max_tokens,
        .next_output_position = first_output_position(request),
        .cross_attention_blocks = kv_cache_cross_attention_blocks(&limits.encoder, request->encoder_inputs),
        .pool = pool,
    };
    request->num_cached_tokens = 0;
    bool wants_no_output = sequence->next_output_position == sequence->max_length - 1;
    if (wants_no_output)
        sequence_finish(sequence, FINISH_LENGTH);
    return sequence;
}

void sequence_free(Sequence *sequence)
{
    Pool pool = sequence->pool;
    pool_free(&pool);
}

int64_t sequence_waiting_bytes(const EngineRequest *request)
{
    enum { POOL_OVERHEAD = 256 };
    return POOL_OVERHEAD + (int64_t)sizeof(Sequence) + request->encoder_inputs.count * (int64_t)sizeof(Digest);
}

static Digest *encoder_inputs_digest(Pool *pool, const EncoderConfig *encoder, EncoderInputs inputs)
{
    Digest *digests = POOL_NEW(pool, Digest, inputs.count);
    for (int i = 0; i < inputs.count; i++) {
        const EncoderInput *input = &inputs.items[i];
        Sha256 hash = sha256_init();
        if (i > 0)
            sha256_update(&hash, &digests[i - 1], sizeof *digests);
        sha256_update(&hash, &input->placeholder_offset, sizeof input->placeholder_offset);
        sha256_update(&hash, encoder_input_content(input), input->rows * encoder_row_bytes(encoder));
        digests[i] = sha256_final(&hash);
    }
    return digests;
}

/* The images are hashed only once the prefix cache is asked about them. */
static void sequence_digest_inputs(Sequence *sequence, const EncoderConfig *encoder)
{
    if (!sequence->encoder_digests)
        sequence->encoder_digests = encoder_inputs_digest(&sequence->pool, encoder, sequence->request->encoder_inputs);
}

/* This is put off until the sequence may start, so that a long queue takes no memory for tokens yet to be generated. */
static void sequence_alloc_arrays(Sequence *sequence)
{
    Pool *pool = &sequence->pool;
    int64_t max_blocks = sequence->cross_attention_blocks + ceil_div(sequence->max_length, KV_BLOCK_SIZE);
    int32_t *ids = POOL_NEW(pool, int32_t, sequence->max_length);
    if (!sequence->request->custom_input)
        memcpy(ids, sequence->tokens.ids, (size_t)sequence->tokens.count * sizeof *ids);
    sequence->tokens.ids = ids;
    sequence->block_table = POOL_NEW(pool, int32_t, max_blocks);
}

/* Returns how many blocks of the first `tokens` take part in prefix caching. The blocks of cross-attention are never
 * shared, and so neither are those that depend on them. A custom input has no ids to be cached under. */
static int64_t sequence_cacheable_blocks(const Sequence *sequence, int64_t tokens)
{
    if (sequence->cross_attention_blocks || sequence->request->custom_input)
        return 0;
    return tokens / KV_BLOCK_SIZE;
}

static KvBlockKey sequence_block_key(const Sequence *sequence, int64_t index)
{
    EncoderInputs inputs = sequence->request->encoder_inputs;
    KvBlockKey key = {0};
    memcpy(key.ids, sequence->tokens.ids + index * KV_BLOCK_SIZE, sizeof key.ids);
    for (int i = 0; i < inputs.count; i++)
        if (inputs.items[i].placeholder_offset / KV_BLOCK_SIZE == index)
            key.encoder_digest = sequence->encoder_digests[i];
    return key;
}

int64_t sequence_blocks_to_start(const Sequence *sequence)
{
    bool is_background = sequence_priority(sequence) == PRIORITY_BACKGROUND;
    int64_t tokens = is_background ? sequence->max_length - 1 : sequence_num_new_tokens(sequence);
    return sequence->cross_attention_blocks + ceil_div(tokens, KV_BLOCK_SIZE);
}

/* Returns how many of its first blocks the prefix cache has, and sets `prefix` to their end. Unless `blocks` is NULL,
 * it lists them there. It retains none. */
static int64_t sequence_lookup_prefix(Sequence *sequence, const BlockPool *block_pool, const EncoderConfig *encoder,
                                      int32_t *blocks)
{
    sequence_digest_inputs(sequence, encoder);
    int64_t max_hits = sequence_cacheable_blocks(sequence, sequence->next_output_position);
    sequence->prefix = prefix_id_of_salt(sequence->request->cache_salt);
    for (int64_t i = 0; i < max_hits; i++) {
        KvBlockKey key = sequence_block_key(sequence, i);
        int32_t block = block_pool_lookup(block_pool, &sequence->prefix, &key);
        if (block == NO_KV_BLOCK)
            return i;
        if (blocks)
            blocks[i] = block;
    }
    return max_hits;
}

int64_t sequence_cached_tokens(Sequence *sequence, const BlockPool *block_pool, const EncoderConfig *encoder)
{
    return sequence_lookup_prefix(sequence, block_pool, encoder, NULL) * KV_BLOCK_SIZE;
}

int64_t sequence_shared_tokens(Sequence *sequence, Sequence *earlier, const EncoderConfig *encoder)
{
    if (sequence->request->cache_salt != earlier->request->cache_salt)
        return 0;
    sequence_digest_inputs(sequence, encoder);
    sequence_digest_inputs(earlier, encoder);
    int64_t max_shared = min_i64(sequence_cacheable_blocks(sequence, sequence->next_output_position),
                                 sequence_cacheable_blocks(earlier, earlier->tokens.count));
    for (int64_t i = 0; i < max_shared; i++) {
        KvBlockKey key = sequence_block_key(sequence, i);
        KvBlockKey earlier_key = sequence_block_key(earlier, i);
        if (!kv_block_keys_equal(&key, &earlier_key))
            return i * KV_BLOCK_SIZE;
    }
    return max_shared * KV_BLOCK_SIZE;
}

bool sequence_alloc_blocks(Sequence *sequence, BlockPool *block_pool, const EncoderConfig *encoder)
{
    if (!sequence->block_table)
        sequence_alloc_arrays(sequence);
    int64_t needed = sequence_blocks_to_start(sequence);
    int64_t hits = sequence_lookup_prefix(sequence, block_pool, encoder, sequence->block_table);

    /* A cached block that nobody references is on the free list too. */
    int64_t from_free_list = needed;
    for (int64_t i = 0; i < hits; i++)
        if (block_pool_is_referenced(block_pool, sequence->block_table[i]))
            from_free_list--;
    if (from_free_list > block_pool->free_count)
        return false;

    for (int64_t i = 0; i < hits; i++)
        block_pool_retain(block_pool, sequence->block_table[i]);
    for (int64_t i = hits; i < needed; i++)
        sequence->block_table[i] = block_pool_alloc(block_pool);
    sequence->num_blocks = needed;
    sequence->num_computed_tokens = hits * KV_BLOCK_SIZE;
    return true;
}

/* The last blocks are released first, and so are evicted first. What stays in the cache is then always a prefix. */
void sequence_release_blocks(Sequence *sequence, BlockPool *block_pool)
{
    for (int64_t i = sequence->num_blocks - 1; i >= 0; i--)
        block_pool_release(block_pool, sequence->block_table[i]);
    sequence->num_blocks = 0;
    sequence->num_computed_tokens = 0;
}

/* A background sequence may be preempted in the middle of a step, so its blocks cannot be copied from. */
static bool prompt_is_shareable(const EngineRequest *request)
{
    return request->priority == PRIORITY_INTERACTIVE && !request->custom_input;
}

bool requests_share_prompt(const EngineRequest *a, const EngineRequest *b)
{
    if (!prompt_is_shareable(a) || !prompt_is_shareable(b) || a->cache_salt != b->cache_salt ||
        a->encoder_inputs.items != b->encoder_inputs.items || a->prompt.count != b->prompt.count)
        return false;
    return memcmp(a->prompt.ids, b->prompt.ids, (size_t)a->prompt.count * sizeof *a->prompt.ids) == 0;
}

void sequence_copy_prompt_tail(Sequence *sequence, ScheduledBatch *batch)
{
    const Sequence *source = sequence->older;
    int64_t last = sequence->request->prompt.count - 1;
    int64_t tail = last - sequence->num_computed_tokens;
    bool lacks_only_tail = tail > 0 && tail < KV_BLOCK_SIZE && !sequence->cross_attention_blocks;
    if (!lacks_only_tail || sequence->next_output_position < last || !source || source->num_computed_tokens < last ||
        !requests_share_prompt(sequence->request, source->request))
        return;
    int64_t block = last / KV_BLOCK_SIZE;
    scheduled_batch_copy_slots(batch, source->block_table[block], sequence->block_table[block], (int32_t)tail);
    sequence->num_computed_tokens = last;
}

/* Returns the longest chunk that the batch has room for, in tokens, in outputs and in encoder rows. */
static SequenceChunk sequence_next_chunk(const Sequence *sequence, const ScheduledBatch *batch)
{
    const EngineRequest *request = sequence->request;
    const BatchCounts *counts = batch->counts;
    int64_t free_tokens = batch->limits.max_tokens - counts->tokens;
    int64_t free_outputs = batch->limits.max_logits - (request->custom_input ? counts->hidden_states : counts->logits);
    int64_t start = sequence->num_computed_tokens;
    int64_t end = start + min_i64(sequence_num_new_tokens(sequence), free_tokens);
    end = min_i64(end, sequence->next_output_position + free_outputs);

    SequenceChunk chunk = {
        .tokens = {sequence->tokens.ids + start, end - start},
        .position = start,
        .block_table = sequence->block_table,
        .encoder_inputs = request->encoder_inputs,
        .custom_input = request->custom_input,
    };
    chunk.tokens.count = scheduled_batch_fit_encoder(batch, chunk);
    chunk.num_outputs = max_i64(0, start + chunk.tokens.count - sequence->next_output_position);
    return chunk;
}

bool sequence_schedule_chunk(Sequence *sequence, BlockPool *block_pool, ScheduledBatch *batch, Range *outputs)
{
    SequenceChunk chunk = sequence_next_chunk(sequence, batch);
    if (!chunk.tokens.count)
        return false;
    scheduled_batch_add(batch, chunk);

    /* Every pipeline stage runs the batches in order, and a layer stores all of a batch's keys before it reads any. So
     * a block can be shared as soon as it is scheduled. */
    int64_t end = chunk.position + chunk.tokens.count;
    for (int64_t i = chunk.position / KV_BLOCK_SIZE; i < sequence_cacheable_blocks(sequence, end); i++) {
        KvBlockKey key = sequence_block_key(sequence, i);
        block_pool_cache(block_pool, sequence->block_table[i], &sequence->prefix, &key);
    }
    *outputs = (Range){sequence->next_output_position, chunk.num_outputs};
    sequence->num_computed_tokens = end;
    sequence->next_output_position += chunk.num_outputs;
    return true;
}

bool sequence_emit(Sequence *sequence, int64_t position, const SamplerOutput *output)
{
    EngineRequest *request = sequence->request;
    bool is_sampled = sequence_samples_at(sequence, position);
    bool has_tokens = !request->custom_input;
    if (output->token.id < 0 || (request->logprobs && isnan(output->token.logprob)))
        sequence_finish(sequence, FINISH_ERROR);
    if (sequence->finished)
        return false;

    if (is_sampled)
        sequence->tokens.ids[sequence->tokens.count++] = output->token.id;
    if (has_tokens && !request->on_token(request, output, !is_sampled))
        sequence_finish(sequence, FINISH_STOP);
    if (sequence_ends_after(sequence, position))
        sequence_finish(sequence, FINISH_LENGTH);
    return is_sampled && has_tokens;
}
