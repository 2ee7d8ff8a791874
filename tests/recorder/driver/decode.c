/* A pass of the engine in which every stream gets one token. The model is a config, and no weights are read. */
#include <stdlib.h>
#include <string.h>

#include "core/math/random.h"
#include "launch/common/inference/inference.h"
#include "models/inference/model_loader.h"
#include "models/weights/stores/packing.h"
#include "tests/recorder/driver/driver.h"

/* The last stream's first token ends the prompts, and the pass between its next two is counted. */
enum { LAST_STREAM_TOKENS = 3 };

typedef enum { STORED_AS_CONFIG, STORED_IN_INT8, STORED_IN_FP8 } TensorStorage;

typedef struct {
    const char *trace;
    InferenceSettings inference;
    int64_t streams, context, rank;
    double top_p;
    TensorStorage storage;
} Settings;

typedef struct {
    Engine *engine;
    const EngineRequest *last;
    int64_t last_tokens, running;
} Streams;

/* The linker sends these calls here. Room for the weights is taken as ever, and is left unfilled. */
// NOLINTBEGIN(bugprone-reserved-identifier): the names are the linker's
__typeof__(source_match_weights) __wrap_source_match_weights;
__typeof__(source_verify) __wrap_source_verify;
__typeof__(model_loader_read) __wrap_residence_load;
__typeof__(model_loader_alloc) __wrap_residence_take_weights, __real_residence_take_weights;

bool __wrap_source_match_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error)
{
    return source_assume_weights(pool, log, model, source, error);
}

bool __wrap_source_verify(Pool *pool, Log *log, const World *world, const ModelSource *source, Error *error)
{
    return true;
}

bool __wrap_residence_load(Pool *pool, const World *world, StreamingConfig streaming, const ModelSource *source,
                           Weights *weights, Error *error)
{
    return true;
}

Weights *__wrap_residence_take_weights(Pool *pool, StreamingConfig streaming, const ModelSource *source, Arena *arena)
{
    int64_t before = arena->used;
    Weights *weights = __real_residence_take_weights(pool, streaming, source, arena);
    recording_state("weight_bytes", arena->used - before);
    return weights;
}
// NOLINTEND(bugprone-reserved-identifier)

static int tensors_compare(const void *a, const void *b)
{
    return strcmp(((const ContainerTensor *)a)->name, ((const ContainerTensor *)b)->name);
}

/* The index that minx-convert --to container would write, with no files behind it. */
static Container *container_imagine(Pool *pool, const Model *model, DType dtype)
{
    NamedTensors all = model_named_tensors(pool, model);
    ContainerTensor *tensors = POOL_NEW(pool, ContainerTensor, all.count);
    for (int i = 0; i < all.count; i++) {
        const ParameterSpec *spec = all.items[i].spec;
        bool in_panels = packing_uses_panels(spec);
        tensors[i] = (ContainerTensor){
            .name = all.items[i].part.name,
            .dtype = !in_panels                           ? DTYPE_F32
                     : spec->parallel_style == REPLICATED ? DTYPE_BF16
                                                          : dtype,
            .rows = all.items[i].part.rows,
            .columns = max_i64(1, spec->columns),
            .matrices = max_i64(1, spec->experts),
            .in_panels = in_panels,
            .region_rows = 32 * PANEL_ROWS,
        };
    }
    qsort(tensors, (size_t)all.count, sizeof *tensors, tensors_compare);
    Container *container = POOL_NEW(pool, Container, 1);
    *container =
        (Container){.folder = "the container", .tensors = tensors, .tensor_count = all.count, .verified = true};
    return container;
}

static bool token_take(EngineRequest *request, const SamplerOutput *sample, bool of_prompt)
{
    Streams *streams = request->context;
    if (request == streams->last && ++streams->last_tokens >= LAST_STREAM_TOKENS - 1) {
        recording_mark();
        recording_state("streams", streams->running);
    }
    return streams->last_tokens < LAST_STREAM_TOKENS;
}

static void stream_end(EngineRequest *request, FinishReason ending)
{
    Streams *streams = request->context;
    ASSERT(ending == FINISH_STOP);
    if (--streams->running == 0)
        engine_shutdown(streams->engine);
}

static void streams_submit(Pool *pool, const Settings *settings, int64_t vocabulary, Streams *streams)
{
    EngineRequest *requests = POOL_NEW(pool, EngineRequest, settings->streams);
    streams->last = &requests[settings->streams - 1];
    streams->running = settings->streams;
    for (int64_t i = 0; i < settings->streams; i++) {
        Tokens prompt = {POOL_NEW(pool, int32_t, settings->context), settings->context};
        for (int64_t at = 0; at < prompt.count; at++)
            prompt.ids[at] = (int32_t)(random_bits((uint64_t)i, (uint64_t)at) % (uint64_t)vocabulary);
        requests[i] = (EngineRequest){
            .prompt = prompt,
            .max_tokens = INT32_MAX,
            .sampling = {.temperature = settings->top_p > 0.0 ? 1.0 : 0.0, .top_p = settings->top_p},
            .on_token = token_take,
            .on_finish = stream_end,
            .context = streams,
        };
        engine_submit(streams->engine, &requests[i]);
    }
}

static bool decode(const Session *session, const void *untyped, Error *error)
{
    const Settings *settings = untyped;
    Pool *pool = session->pool;
    Inference *inference = POOL_NEW(pool, Inference, 1);
    Streams streams = {0};
    /* Early streams go on while later prompts come in. */
    EngineConfig limits = {.max_model_len = 2 * settings->context, .max_num_seqs = settings->streams};
    if (!recording_start(session, settings->trace, settings->rank, error) ||
        !inference_open(session, &settings->inference, false, inference, error))
        return false;
    if (settings->storage != STORED_AS_CONFIG)
        inference->source.container =
            container_imagine(pool, &inference->model, settings->storage == STORED_IN_INT8 ? DTYPE_I8 : DTYPE_FP8);
    if (!inference_start_engine(inference, limits, &streams.engine, error))
        return false;
    if (session->world->rank == 0) {
        streams_submit(pool, settings, inference->model.vocab_size, &streams);
        engine_run(streams.engine);
        return true;
    }
    recording_state("rank", session->world->rank);
    recording_mark();
    engine_run(streams.engine);
    recording_mark();
    return true;
}

static const char *const storage_names[] = {"none", "int8", "fp8", NULL};

static const Field options[] = {
    TRACE_ARGUMENT(Settings),
    MODEL_ARGUMENT(Settings),
    LAYOUT_OPTIONS(Settings),
    {FIELD("--streams", FIELD_INTEGER, offsetof(Settings, streams)), .default_value = "1", .min = 1, .max = 256,
     .metavar = "N", .help = "requests that run at once"},
    {FIELD("--context", FIELD_INTEGER, offsetof(Settings, context)), .default_value = "1024", .min = 512, .max = 0x1p20,
     .metavar = "N", .help = "tokens in each prompt"},
    {FIELD("--top-p", FIELD_REAL, offsetof(Settings, top_p)), .max = 1, .metavar = "P",
     .help = "sample at temperature 1 (default: greedy)"},
    {FIELD("--rank", FIELD_INTEGER, offsetof(Settings, rank)), .max = 7, .metavar = "N",
     .help = "whose calls to record; on any but rank 0, all passes count"},
    {FIELD("--container", FIELD_CHOICE, offsetof(Settings, storage)), .choices = storage_names, .metavar = "TYPE",
     .help = "take the weights to lie in a container of this type"},
    {0},
};

const Program decode_command = {
    .name = "decode",
    .usage = "TRACE MODEL [OPTION]...",
    .summary = "Records a pass of decoding.",
    .examples = "  recorder-driver decode trace.jsonl tests/recorder/models/llama-8b --streams 64\n",
    .options = options,
    .settings_size = sizeof(Settings),
    .needs_device = true,
    .run = decode,
};
