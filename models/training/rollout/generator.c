/* Submits a request for each sample on the engine's driver, steps the engine, and broadcasts what it has generated. */
#include "models/training/rollout/generator.h"

#include "models/inference/engine/engine.h"
#include "models/inference/engine/load_balancer.h"
#include "models/inference/engine/model_runner.h"
#include "models/weights/assets/generation_config.h"

/* A step's prompt tokens. More would take more memory, and be hardly faster. */
enum { CPU_STEP_TOKENS = 512, GPU_STEP_TOKENS = 4096 };

struct Generator {
    const World *world;
    const Model *model;
    const json_t *generation_config;
    GeneratorConfig config;
    Engine *engine;
};

int64_t generator_rank_sequences(MeshShape mesh, int64_t groups, int64_t group_size)
{
    mesh = mesh_shape_with_defaults(mesh);
    int64_t ranks = mesh.data * mesh.context;
    return ceil_div(groups, ranks) * ceil_div(group_size, load_balancer_group_parts(ranks, groups));
}

/* Each sample has a block of its own for the end of the prompt. */
int64_t generator_kv_cache_tokens(GeneratorConfig config)
{
    if (!config.max_sequences)
        return 0;
    int64_t prompt_slots = round_up(config.max_length - config.max_tokens, KV_BLOCK_SIZE);
    int64_t sample_slots = round_up(config.max_tokens, KV_BLOCK_SIZE) + KV_BLOCK_SIZE;
    return ceil_div(config.max_sequences, config.group_size) * prompt_slots + config.max_sequences * sample_slots;
}

static bool engine_plan_create(Pool *pool, const Placement *placement, Backend *backend, GeneratorConfig config,
                               InferencePlan *plan, Error *error)
{
    int64_t one_sequence = kv_cache_tokens_for_length(&placement->model->encoder, config.max_length);
    int64_t step_tokens = backend_is_gpu(backend) ? GPU_STEP_TOKENS : CPU_STEP_TOKENS;
    EngineConfig engine = {
        .placement = placement,
        .backend = backend,
        .max_model_len = config.max_length,
        .max_num_seqs = config.max_sequences,
        .max_num_batched_tokens = max_i64(step_tokens, config.max_sequences),
        .kv_cache_tokens = max_i64(one_sequence, generator_kv_cache_tokens(config)),
    };
    return inference_plan_for_trainer(pool, engine, plan, error);
}

/* A config that cannot be planned takes nothing, and generator_open says why. */
GeneratorSize generator_measure(const Placement *placement, const Backend *backend, GeneratorConfig config)
{
    Pool pool = {0};
    Backend tracing = backend_tracing(backend);
    InferencePlan plan;
    GeneratorSize size = {0};
    if (config.max_sequences && engine_plan_create(&pool, placement, &tracing, config, &plan, &(Error){0})) {
        size.workspace_bytes = model_runner_workspace_bytes(&plan);
        size.own_bytes = plan.memory.working_set + plan.memory.kv_cache - size.workspace_bytes;
    }
    pool_free(&pool);
    return size;
}

bool generator_open(Pool *pool, TrainState *state, GeneratorConfig config, Arena workspace,
                    const json_t *generation_config, Generator **generator, Error *error)
{
    *generator = POOL_NEW(pool, Generator, 1);
    **generator = (Generator){
        .world = state->world,
        .model = state->placement->model,
        .generation_config = generation_config,
        .config = config,
    };
    InferencePlan plan;
    if (!engine_plan_create(pool, state->placement, state->backend, config, &plan, error))
        return false;
    plan.config.world = state->world;
    plan.config.workspace = workspace;
    return engine_open(pool, &plan, &state->store->weights, &(*generator)->engine, error);
}

typedef struct {
    int64_t length;
    FinishReason finish_reason;
} SampleEnd;

/* What the driver has generated, in arrays that it can broadcast. */
typedef struct {
    SampleEnd *ends; /* [samples] */
    int32_t *ids;    /* [samples, max_tokens] */
    float *logprobs; /* [samples, max_tokens] */
} SampleArrays;

/* A request, and its part of those arrays. */
typedef struct {
    EngineRequest request;
    EncoderInput encoder_input;
    const json_t *generation_config;
    SampleArrays output;
} Sample;

static bool sample_on_token(EngineRequest *request, const SamplerOutput *output, bool is_prompt_token)
{
    Sample *sample = request->context;
    int64_t position = sample->output.ends->length++;
    sample->output.ids[position] = output->token.id;
    sample->output.logprobs[position] = output->token.logprob;
    return !generation_config_has_eos(sample->generation_config, output->token.id);
}

static void sample_on_finish(EngineRequest *request, FinishReason reason)
{
    Sample *sample = request->context;
    sample->output.ends->finish_reason = reason;
}

static void sample_submit(Pool *pool, Generator *generator, const GeneratorInput *input, int64_t index,
                          SampleArrays all)
{
    Tokens prompt = input->prompts[index / input->group_size];
    int64_t first = index * input->max_tokens;
    Sample *sample = POOL_NEW(pool, Sample, 1);
    sample->generation_config = generator->generation_config;
    sample->output = (SampleArrays){all.ends + index, all.ids + first, all.logprobs + first};
    sample->request = (EngineRequest){
        .prompt = prompt,
        .max_tokens = input->max_tokens,
        .logprobs = true,
        .on_token = sample_on_token,
        .on_finish = sample_on_finish,
        .context = sample,
    };
    if (input->temperature > 0.0)
        sample->request.sampling = (SamplingParams){.temperature = 1.0, .seed = input->seeds[index]};

    const EncoderConfig *encoder = &generator->model->encoder;
    if (encoder_reads_prompts(encoder)) {
        sample->encoder_input = (EncoderInput){.rows = prompt.count, .ids = prompt.ids};
        sample->request.encoder_inputs = (EncoderInputs){&sample->encoder_input, 1};
        sample->request.prompt = (Tokens){POOL_NEW(pool, int32_t, 1), 1};
        sample->request.prompt.ids[0] = encoder->decoder_start_token;
    }
    ASSERT(sample->request.prompt.count + input->max_tokens <= generator->config.max_length);
    engine_submit(generator->engine, &sample->request);
}

static void samples_generate(Generator *generator, const GeneratorInput *input, SampleArrays arrays)
{
    Pool pool = {0};
    Engine *engine = generator->engine;
    engine_set_logit_scale(engine, logit_scale_of(input->temperature > 0.0 ? input->temperature : 1.0));
    for (int64_t i = 0; engine_is_driver(engine) && i < input->prompt_count * input->group_size; i++)
        sample_submit(&pool, generator, input, i, arrays);
    while (engine_step(engine))
        continue;
    /* Training will change the weights, and overwrite the KV cache. */
    engine_reset_prefix_cache(engine);
    pool_free(&pool);
}

const GeneratedCompletion *generator_run(Pool *pool, Generator *generator, GeneratorInput input)
{
    int64_t samples = input.prompt_count * input.group_size;
    int64_t tokens = samples * input.max_tokens;
    SampleArrays arrays = {
        .ends = POOL_NEW(pool, SampleEnd, samples),
        .ids = POOL_NEW(pool, int32_t, tokens),
        .logprobs = POOL_NEW(pool, float, tokens),
    };
    samples_generate(generator, &input, arrays);

    int driver = engine_driver_rank(generator->engine);
    world_broadcast(generator->world, driver, arrays.ends, samples * (int64_t)sizeof *arrays.ends);
    world_broadcast(generator->world, driver, arrays.ids, tokens * (int64_t)sizeof *arrays.ids);
    world_broadcast(generator->world, driver, arrays.logprobs, tokens * (int64_t)sizeof *arrays.logprobs);
    GeneratedCompletion *completions = POOL_NEW(pool, GeneratedCompletion, samples);
    for (int64_t i = 0; i < samples; i++)
        completions[i] = (GeneratedCompletion){
            .tokens = {arrays.ids + i * input.max_tokens, arrays.ends[i].length},
            .logprobs = arrays.logprobs + i * input.max_tokens,
            .finish_reason = arrays.ends[i].finish_reason,
        };
    return completions;
}
