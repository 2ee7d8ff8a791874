/* Records one decode step of the engine, in which every stream gets one token. The model is only a config: no weights
 * are read. */
#include <stdlib.h>
#include <string.h>

#include "core/math/random.h"
#include "launch/common/inference/inference.h"
#include "models/inference/model_loader.h"
#include "models/weights/stores/packing.h"
#include "tests/recorder/driver/driver.h"

/* The last stream's first token ends the prefills, and the step between its next two is recorded. */
enum { LAST_STREAM_TOKENS = 3 };

typedef enum { STORED_AS_CONFIG, STORED_IN_INT8, STORED_IN_FP8 } ContainerChoice;

typedef struct {
    const char *trace;
    InferenceSettings inference;
    int64_t streams, context, rank;
    double top_p;
    ContainerChoice storage;
} DecodeSettings;

typedef struct {
    Engine *engine;
    const EngineRequest *last;
    int64_t last_tokens, running;
} Streams;

/* The linker sends these calls here. The weights are allocated as usual, and left unfilled. */
// NOLINTBEGIN(bugprone-reserved-identifier): the names are the linker's
__typeof__(source_match_weights) __wrap_source_match_weights;
__typeof__(model_loader_load) __wrap_model_loader_load;

bool __wrap_source_match_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error)
{
    return source_assume_weights(pool, log, model, source, error);
}

bool __wrap_model_loader_load(Pool *pool, const InferencePlan *plan, Weights **weights, Error *error)
{
    Arena arena;
    if (!backend_reserve(pool, plan->config.backend, model_loader_bytes(plan), &arena, error))
        return false;
    *weights = model_loader_alloc(pool, plan, &arena);
    recording_state("weight_bytes", arena.used);
    return true;
}
// NOLINTEND(bugprone-reserved-identifier)

static int tensors_compare(const void *a, const void *b)
{
    return strcmp(((const ContainerTensor *)a)->name, ((const ContainerTensor *)b)->name);
}

static DType container_dtype(const ParameterSpec *spec, DType quantized)
{
    if (!packing_uses_panels(spec))
        return DTYPE_F32;
    return spec->parallel_style == REPLICATED ? DTYPE_BF16 : quantized;
}

/* Returns the index that minx-convert --to container would write, with no files behind it. */
static Container *container_index_create(Pool *pool, const Model *model, DType dtype)
{
    NamedTensors all = model_named_tensors(pool, model);
    ContainerTensor *tensors = POOL_NEW(pool, ContainerTensor, all.count);
    for (int i = 0; i < all.count; i++) {
        const ParameterSpec *spec = all.items[i].spec;

        tensors[i] = (ContainerTensor){
            .name = all.items[i].part.name,
            .dtype = container_dtype(spec, dtype),
            .rows = all.items[i].part.rows,
            .columns = max_i64(1, spec->columns),
            .matrices = max_i64(1, spec->experts),
            .in_panels = packing_uses_panels(spec),
            .region_rows = 32 * PANEL_ROWS,
        };
    }
    qsort(tensors, (size_t)all.count, sizeof *tensors, tensors_compare);
    Container *container = POOL_NEW(pool, Container, 1);
    *container =
        (Container){.folder = "the container", .tensors = tensors, .tensor_count = all.count, .verified = true};
    return container;
}

static bool on_token(EngineRequest *request, const SamplerOutput *output, bool is_prompt_token)
{
    Streams *streams = request->context;
    if (request == streams->last)
        streams->last_tokens++;
    if (request == streams->last && streams->last_tokens >= LAST_STREAM_TOKENS - 1) {
        recording_mark();
        recording_state("streams", streams->running);
    }
    return streams->last_tokens < LAST_STREAM_TOKENS;
}

static void on_finish(EngineRequest *request, FinishReason reason)
{
    Streams *streams = request->context;
    ASSERT(reason == FINISH_STOP);
    streams->running--;
}

static void streams_submit(Pool *pool, const DecodeSettings *settings, int64_t vocab_size, Streams *streams)
{
    EngineRequest *requests = POOL_NEW(pool, EngineRequest, settings->streams);
    streams->last = &requests[settings->streams - 1];
    streams->running = settings->streams;
    for (int64_t i = 0; i < settings->streams; i++) {
        Tokens prompt = {POOL_NEW(pool, int32_t, settings->context), settings->context};
        for (int64_t position = 0; position < prompt.count; position++)
            prompt.ids[position] = (int32_t)(random_bits((uint64_t)i, (uint64_t)position) % (uint64_t)vocab_size);
        requests[i] = (EngineRequest){
            .prompt = prompt,
            .max_tokens = INT32_MAX,
            .sampling = {.temperature = settings->top_p > 0.0 ? 1.0 : 0.0, .top_p = settings->top_p},
            .on_token = on_token,
            .on_finish = on_finish,
            .context = streams,
        };
        engine_submit(streams->engine, &requests[i]);
    }
}

static bool decode(const Session *session, const void *untyped, Error *error)
{
    const DecodeSettings *settings = untyped;
    Pool *pool = session->pool;
    Inference *inference = POOL_NEW(pool, Inference, 1);
    Streams streams = {0};
    /* The first streams already decode while the later ones are in their prefill. */
    EngineConfig config = {.max_model_len = 2 * settings->context, .max_num_seqs = settings->streams};
    if (!recording_start(session, settings->trace, settings->rank, error) ||
        !inference_open(session, &settings->inference, false, inference, error))
        return false;
    if (settings->storage != STORED_AS_CONFIG)
        inference->source.container =
            container_index_create(pool, &inference->model, settings->storage == STORED_IN_INT8 ? DTYPE_I8 : DTYPE_FP8);
    if (!inference_start_engine(inference, config, &streams.engine, error))
        return false;
    /* The driver marks one step, from its callback. A worker has no callbacks, and marks them all. */
    bool is_driver = engine_is_driver(streams.engine);
    if (is_driver) {
        streams_submit(pool, settings, inference->model.vocab_size, &streams);
    } else {
        recording_state("rank", session->world->rank);
        recording_mark();
    }
    while (engine_step(streams.engine))
        continue;
    if (!is_driver)
        recording_mark();
    return true;
}

static const char *const storage_names[] = {"none", "int8", "fp8", NULL};

static const Field options[] = {
    TRACE_ARGUMENT(DecodeSettings),
    MODEL_ARGUMENT(DecodeSettings),
    LAYOUT_OPTIONS(DecodeSettings),
    {FIELD("--streams", FIELD_INTEGER, offsetof(DecodeSettings, streams)), .default_value = "1", .min = 1, .max = 256,
     .metavar = "N", .help = "requests that run at once"},
    {FIELD("--context", FIELD_INTEGER, offsetof(DecodeSettings, context)), .default_value = "1024", .min = 512,
     .max = 0x1p20, .metavar = "N", .help = "tokens in each prompt"},
    {FIELD("--top-p", FIELD_REAL, offsetof(DecodeSettings, top_p)), .max = 1, .metavar = "P",
     .help = "sample at temperature 1 (default: greedy)"},
    {FIELD("--rank", FIELD_INTEGER, offsetof(DecodeSettings, rank)), .max = 7, .metavar = "N",
     .help = "whose calls to record; on any but rank 0, all steps count"},
    {FIELD("--container", FIELD_CHOICE, offsetof(DecodeSettings, storage)), .choices = storage_names, .metavar = "TYPE",
     .help = "take the weights to lie in a container of this type"},
    {0},
};

const Program decode_command = {
    .name = "decode",
    .usage = "TRACE MODEL [OPTION]...",
    .summary = "Records a decode step.",
    .examples = "  recorder-driver decode trace.jsonl tests/recorder/models/llama-8b --streams 64\n",
    .options = options,
    .settings_size = sizeof(DecodeSettings),
    .needs_device = true,
    .run = decode,
};
