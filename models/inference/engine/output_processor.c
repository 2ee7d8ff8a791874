/* Sampling and the delivery of hidden states, for one batch. */
#include "models/inference/engine/output_processor.h"

#include <math.h>
#include <string.h>

#include "core/math/portable_math.h"

/* A position whose output the batch gives. */
typedef struct {
    const Sequence *sequence;
    int64_t position;
    int64_t row; /* among the logits, or among the hidden states */
} OutputRow;

struct OutputProcessor {
    Backend *backend;
    TokenSampler *sampler;
    int64_t hidden_size;
    float *hidden_states; /* [hidden states, hidden_size], on the host */
    int threads;          /* for the calls of `on_hidden_state` */
    OutputRow *rows;
    SamplerOutput *outputs;
};

bool output_processor_open(Pool *pool, const InferencePlan *plan, OutputProcessor **processor, Error *error)
{
    Backend *backend = plan->config.backend;
    const Model *model = plan->config.placement->model;
    BatchCounts max = batch_limits_max_counts(plan->batch_limits);
    *processor = POOL_NEW(pool, OutputProcessor, 1);
    **processor = (OutputProcessor){
        .backend = backend,
        .hidden_size = model->hidden_size,
        .hidden_states = POOL_NEW(pool, float, max.hidden_states * model->hidden_size),
        .threads = backend_is_gpu(backend) ? (int)max_i64(1, plan->config.world->threads) : backend->threads,
        .rows = POOL_NEW(pool, OutputRow, max.logits + max.hidden_states),
        .outputs = POOL_NEW(pool, SamplerOutput, max.logits + max.hidden_states),
    };
    return token_sampler_open(pool, backend, model, max.logits, &(*processor)->sampler, error);
}

static void sampler_add_row(TokenSampler *sampler, const Sequence *sequence, int64_t position)
{
    EngineRequest *request = sequence->request;
    SamplerInput input = {.logprobs = request->logprobs, .top_logprobs = request->top_logprobs};
    if (sequence_samples_at(sequence, position)) {
        input.params = &request->sampling;
        input.history = (Tokens){sequence->tokens.ids, position + 1};
        input.prompt_length = request->prompt.count;
        input.is_last_token = sequence_ends_after(sequence, position);
        if (request->fill_token_bitmask && !sequence->finished)
            input.has_bitmask = request->fill_token_bitmask(request, token_sampler_next_bitmask(sampler));
    } else {
        input.token = sequence->tokens.ids[position + 1];
    }
    token_sampler_add(sampler, input);
}

/* Lists the batch's output rows and launches the sampler, while the device still runs the forward pass. Returns their
 * count. */
static int64_t sampling_launch(OutputProcessor *processor, const SchedulerOutput *scheduled, Tensor logits)
{
    int64_t logit_rows = 0;
    int64_t hidden_state_rows = 0;
    token_sampler_begin(processor->sampler, logits);
    for (int32_t i = 0; i < scheduled->batch.counts->sequences; i++) {
        const Sequence *sequence = scheduled->chunks[i].sequence;
        Range positions = scheduled->chunks[i].outputs;
        for (int64_t position = positions.first; position < range_end(positions); position++) {
            OutputRow *output = &processor->rows[logit_rows + hidden_state_rows];
            *output = (OutputRow){.sequence = sequence, .position = position};
            if (sequence->request->custom_input) {
                output->row = hidden_state_rows++;
            } else {
                output->row = logit_rows++;
                sampler_add_row(processor->sampler, sequence, position);
            }
        }
    }
    token_sampler_end(processor->sampler);
    return logit_rows + hidden_state_rows;
}

/* It works from the end, so that no value is overwritten before it has been read. */
static void bf16_upcast_in_place(float *values, int64_t count)
{
    for (int64_t i = count - 1; i >= 0; i--) {
        uint16_t bits;
        memcpy(&bits, (const char *)values + i * (int64_t)sizeof bits, sizeof bits);
        values[i] = bf16_to_float(bits);
    }
}

/* A position with a custom input yields no token. Its output only says whether the request goes on. */
static SamplerOutput row_output(const OutputProcessor *processor, OutputRow output)
{
    CustomInput *custom_input = output.sequence->request->custom_input;
    if (!custom_input)
        return token_sampler_result(processor->sampler, output.row);
    const float *hidden_state = processor->hidden_states + output.row * processor->hidden_size;
    bool ok = custom_input->on_hidden_state(custom_input, output.position, hidden_state);
    return (SamplerOutput){.token = {.id = ok ? 0 : NO_TOKEN, .logprob = NAN}};
}

const SamplerOutput *output_processor_run(OutputProcessor *processor, const SchedulerOutput *scheduled, Tensor logits,
                                          Tensor hidden_states)
{
    int64_t count = sampling_launch(processor, scheduled, logits);
    if (hidden_states.rows) {
        ASSERT(hidden_states.columns == processor->hidden_size);
        backend_download(processor->backend, processor->hidden_states, hidden_states);
    }
    backend_synchronize(processor->backend, STREAM_COMPUTE);
    if (hidden_states.dtype == DTYPE_BF16)
        bf16_upcast_in_place(processor->hidden_states, tensor_numel(hidden_states));

#pragma omp parallel for schedule(dynamic) num_threads(processor->threads) if (hidden_states.rows > 1)
    for (int64_t i = 0; i < count; i++)
        processor->outputs[i] = row_output(processor, processor->rows[i]);
    return processor->outputs;
}
