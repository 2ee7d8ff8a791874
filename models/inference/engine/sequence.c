#include "models/inference/engine/sequence.h"

#include <math.h>
#include <string.h>

void sequence_finish(Sequence *sequence, FinishReason ending)
{
    sequence->finish_reason = sequence->finished ? sequence->finish_reason : ending;
    sequence->finished = true;
}

Sequence *sequence_create(EngineRequest *request, BatchLimits room)
{
    Tokens prompt = request->prompt;
    const Helm *helm = request->helm;
    ASSERT(prompt.count > 0 && prompt.count <= room.max_model_len);
    ASSERT(!helm || (room.steered_blocks && prompt.count + request->max_tokens - 1 <= room.max_model_len));
    Pool pool = {0};
    Sequence *sequence = POOL_NEW(&pool, Sequence, 1);
    *sequence = (Sequence){
        .request = request,
        .max_length = prompt.count +
                      (helm ? request->max_tokens : min_i64(request->max_tokens, room.max_model_len - prompt.count)),
        .next_output_position = helm                       ? helm->first_read
                                : request->prompt_logprobs ? 0
                                                           : prompt.count - 1,
        .cross_attention_blocks = kv_cache_cross_attention_blocks(room, request->encoder_inputs),
        .tokens = prompt,
        .pool = pool,
    };
    request->num_cached_tokens = 0;
    if (sequence->next_output_position == sequence->max_length - 1)
        sequence_finish(sequence, FINISH_LENGTH);
    return sequence;
}

int64_t sequence_waiting_bytes(const EngineRequest *request)
{
    enum { POOL_OVERHEAD = 256 };
    return POOL_OVERHEAD + (int64_t)sizeof(Sequence) + request->encoder_inputs.count * (int64_t)sizeof(Digest);
}

static Digest *exhibits_digest(Pool *pool, const EncoderConfig *encoder, EncoderInputs exhibits)
{
    Digest *digests = POOL_NEW(pool, Digest, exhibits.count);
    for (int i = 0; i < exhibits.count; i++) {
        const EncoderInput *exhibit = &exhibits.items[i];
        Sha256 hash = sha256_init();
        if (i)
            sha256_update(&hash, &digests[i - 1], sizeof *digests);
        sha256_update(&hash, &exhibit->placeholder_offset, sizeof exhibit->placeholder_offset);
        sha256_update(&hash, encoder_input_content(exhibit), exhibit->rows * encoder_row_bytes(encoder));
        digests[i] = sha256_final(&hash);
    }
    return digests;
}

/* A request that only waits takes no room for its reply. */
static void sequence_allot(Sequence *sequence, const EncoderConfig *encoder)
{
    sequence->encoder_digests = exhibits_digest(&sequence->pool, encoder, sequence->request->encoder_inputs);
    int32_t *ids = POOL_NEW(&sequence->pool, int32_t, sequence->max_length);
    if (!sequence->request->helm)
        memcpy(ids, sequence->tokens.ids, (size_t)sequence->tokens.count * sizeof *ids);
    sequence->tokens.ids = ids;
    sequence->block_table = POOL_NEW(&sequence->pool, int32_t,
                                     sequence->cross_attention_blocks + ceil_div(sequence->max_length, KV_BLOCK_SIZE));
}

/* Pages that depend on an attended exhibit are never shared, since its own are not. Nor are a helm's. */
static int64_t sequence_shareable_pages(const Sequence *sequence, int64_t tokens)
{
    return sequence->cross_attention_blocks || sequence->request->helm ? 0 : tokens / KV_BLOCK_SIZE;
}

static KvBlockKey page_name(const Sequence *sequence, int64_t page)
{
    EncoderInputs exhibits = sequence->request->encoder_inputs;
    KvBlockKey name = {0};
    memcpy(name.ids, sequence->tokens.ids + page * KV_BLOCK_SIZE, sizeof name.ids);
    for (int i = 0; i < exhibits.count; i++)
        if (exhibits.items[i].placeholder_offset / KV_BLOCK_SIZE == page)
            name.encoder_digest = sequence->encoder_digests[i];
    return name;
}

int64_t sequence_blocks_to_start(const Sequence *sequence)
{
    int64_t tokens = sequence->request->helm ? sequence->max_length - 1 : sequence_num_new_tokens(sequence);
    return sequence->cross_attention_blocks + ceil_div(tokens, KV_BLOCK_SIZE);
}

bool sequence_alloc_blocks(Sequence *sequence, BlockPool *pages, const EncoderConfig *encoder)
{
    if (!sequence->block_table)
        sequence_allot(sequence, encoder);
    int64_t needed = sequence_blocks_to_start(sequence);
    int64_t found = 0;
    int64_t taken = needed;
    sequence->prefix = prefix_id_of_salt(sequence->request->cache_salt);
    for (; found < sequence_shareable_pages(sequence, sequence->next_output_position); found++) {
        KvBlockKey name = page_name(sequence, found);
        sequence->block_table[found] = block_pool_lookup(pages, &sequence->prefix, &name);
        if (sequence->block_table[found] == NO_KV_BLOCK)
            break;
        taken -= block_pool_is_referenced(pages, sequence->block_table[found]);
    }
    if (taken > pages->free_count)
        return false;
    for (int64_t i = 0; i < needed; i++) {
        if (i < found)
            block_pool_retain(pages, sequence->block_table[i]);
        else
            sequence->block_table[i] = block_pool_alloc(pages);
    }
    sequence->num_blocks = needed;
    sequence->num_computed_tokens = found * KV_BLOCK_SIZE;
    return true;
}

/* Its last pages go first, so that what stays in the cache is a prefix. */
void sequence_release_blocks(Sequence *sequence, BlockPool *pages)
{
    while (sequence->num_blocks)
        block_pool_release(pages, sequence->block_table[--sequence->num_blocks]);
    sequence->num_computed_tokens = 0;
}

/* Orders run in turn on every stage, and a pass stores all its keys before it reads any, so a page can be shared as
 * soon as it is in an order. */
bool sequence_schedule_chunk(Sequence *sequence, BlockPool *pages, ScheduledBatch *order, Range *judged)
{
    const EngineRequest *request = sequence->request;
    const BatchCounts *counts = order->counts;
    int64_t spare_results = order->limits.max_logits - (request->helm ? counts->hidden_states : counts->logits);
    int64_t end = sequence->num_computed_tokens +
                  min_i64(sequence_num_new_tokens(sequence), order->limits.max_tokens - counts->tokens);
    end = min_i64(end, sequence->next_output_position + spare_results);
    SequenceChunk stretch = {
        .tokens = {sequence->tokens.ids + sequence->num_computed_tokens, end - sequence->num_computed_tokens},
        .position = sequence->num_computed_tokens,
        .block_table = sequence->block_table,
        .encoder_inputs = request->encoder_inputs,
        .helm = request->helm};
    stretch.tokens.count = scheduled_batch_fit_encoder(order, stretch);
    if (!stretch.tokens.count)
        return false;
    end = sequence->num_computed_tokens + stretch.tokens.count;
    *judged = (Range){sequence->next_output_position, max_i64(0, end - sequence->next_output_position)};
    stretch.num_outputs = judged->count;
    scheduled_batch_add(order, stretch);
    for (int64_t page = sequence->num_computed_tokens / KV_BLOCK_SIZE; page < sequence_shareable_pages(sequence, end);
         page++) {
        KvBlockKey name = page_name(sequence, page);
        block_pool_cache(pages, sequence->block_table[page], &sequence->prefix, &name);
    }
    sequence->num_computed_tokens = end;
    sequence->next_output_position = range_end(*judged);
    return true;
}

bool sequence_emit(Sequence *sequence, int64_t position, const SamplerOutput *sample)
{
    EngineRequest *request = sequence->request;
    bool drawn = sequence_samples_at(sequence, position);
    if (sample->token.id < 0 || (request->logprobs && isnan(sample->token.logprob)))
        sequence_finish(sequence, FINISH_ERROR);
    if (sequence->finished)
        return false;
    if (drawn)
        sequence->tokens.ids[sequence->tokens.count++] = sample->token.id;
    if (!request->helm && !request->on_token(request, sample, !drawn))
        sequence_finish(sequence, FINISH_STOP);
    if (position + 2 == sequence->max_length)
        sequence_finish(sequence, FINISH_LENGTH);
    return drawn && !request->helm;
}
