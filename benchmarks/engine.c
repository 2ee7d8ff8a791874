/* Times the inference engine with nothing around it, beside the rate at which the same threads can read memory. */
#include <math.h>
#include <omp.h>
#include <string.h>

#include "core/math/random.h"
#include "launch/common/inference/inference.h"
#include "models/inference/model_loader.h"

enum { MAX_STREAMS = 16 };

typedef struct {
    InferenceSettings inference;
    int64_t context, steps, rounds;
} Settings;

/* A round is one stream and then MAX_STREAMS. Each trial starts from the callback that ends the one before. */
typedef struct {
    const Settings *settings;
    Engine *engine;
    Pool *pool;
    int threads;
    Arena buffer; /* as large as the weights */
    int64_t vocabulary;
    int64_t trial, streams, running, tokens;
    uint64_t draws;
    EngineRequest requests[MAX_STREAMS];
    double start;
    double prefill, decode[2]; /* the best tokens a second */
    double bandwidth;          /* the best bytes a second */
} Course;

/* The last stream's first token shows that every prompt is in. From then on each pass gives each stream one token. */
static bool token_count(EngineRequest *request, const SamplerOutput *sample, bool of_prompt)
{
    Course *course = request->context;
    int64_t steps = course->settings->steps;
    if (request != &course->requests[course->streams - 1])
        return course->tokens < steps;
    double now = clock_seconds();
    if (course->tokens == 0 && course->streams == 1)
        course->prefill = fmax(course->prefill, (double)request->prompt.count / (now - course->start));
    course->start = course->tokens ? course->start : now;
    double *best = &course->decode[course->streams > 1];
    if (course->tokens == steps)
        *best = fmax(*best, (double)(course->streams * steps) / (now - course->start));
    return course->tokens++ < steps;
}

/* As many reads as a trial has passes. The C library's search for a byte that is not there is this processor's widest
 * plain read. */
static double bandwidth_measure(const Course *course)
{
    double start = clock_seconds();
    for (int64_t step = 0; step < course->settings->steps; step++) {
#pragma omp parallel num_threads(course->threads)
        {
            Range share = range_split(course->buffer.capacity, omp_get_num_threads(), omp_get_thread_num());
            ASSERT(!memchr(course->buffer.base + share.first, 0, (size_t)share.count));
        }
    }
    return (double)(course->settings->steps * course->buffer.capacity) / (clock_seconds() - start);
}

static void trial_begin(Course *course);

static void stream_end(EngineRequest *request, FinishReason ending)
{
    Course *course = request->context;
    ASSERT(ending == FINISH_STOP && request->num_cached_tokens == 0);
    if (--course->running)
        return;
    /* A shared host's bandwidth drifts, so it is taken beside the trial that is compared with it. */
    if (course->streams == 1)
        course->bandwidth = fmax(course->bandwidth, bandwidth_measure(course));
    if (++course->trial < 2 * course->settings->rounds)
        trial_begin(course);
    else
        engine_shutdown(course->engine);
}

static void trial_begin(Course *course)
{
    course->streams = course->running = course->trial % 2 ? MAX_STREAMS : 1;
    course->tokens = 0;
    for (int64_t i = 0; i < course->streams; i++) {
        Tokens prompt = {POOL_NEW(course->pool, int32_t, course->settings->context), course->settings->context};
        for (int64_t at = 0; at < prompt.count; at++)
            prompt.ids[at] = (int32_t)(random_bits(1, course->draws++) % (uint64_t)course->vocabulary);
        course->requests[i] = (EngineRequest){.prompt = prompt,
                                              .max_tokens = INT32_MAX,
                                              .on_token = token_count,
                                              .on_finish = stream_end,
                                              .context = course};
        engine_submit(course->engine, &course->requests[i]);
    }
    course->start = clock_seconds();
}

static bool benchmark_run(const Session *session, const void *untyped, Error *error)
{
    const Settings *settings = untyped;
    Backend *backend = session->backend;
    Inference inference;
    Course course = {.settings = settings, .pool = session->pool, .threads = backend->threads};
    /* Early streams go on while later prompts come in. */
    EngineConfig limits = {.max_model_len =
                               settings->context + settings->steps + MAX_STREAMS * (2 + settings->context / 256),
                           .max_num_seqs = MAX_STREAMS};
    limits.kv_cache_tokens = MAX_STREAMS * round_up(limits.max_model_len, KV_BLOCK_SIZE);
    if (session->world->size > 1 || !backend->host_memory)
        return FAIL_INPUT(error, "this measures one rank on a CPU; drop mpirun, and use --device cpu");
    if (!inference_open(session, &settings->inference, false, &inference, error) ||
        !inference_start_engine(&inference, limits, &course.engine, error))
        return false;
    Arena weights = arena_create_dry_run();
    model_loader_alloc(session->pool, (StreamingConfig){&inference.placement, backend}, &inference.source, &weights);
    if (!backend_reserve(session->pool, backend, weights.peak, &course.buffer, error))
        return false;
    memset(course.buffer.base, 1, (size_t)weights.peak);
    course.vocabulary = inference.model.vocab_size;
    trial_begin(&course);
    engine_run(course.engine);
    session_print_json(session,
                       json_pack("{s:s,s:i,s:I,s:f,s:I,s:f,s:f,s:f}", "kernels", backend->kernels_name, "threads",
                                 backend->threads, "context", (json_int_t)settings->context, "read_bytes_per_second",
                                 course.bandwidth, "weight_bytes", (json_int_t)weights.peak,
                                 "prefill_tokens_per_second", course.prefill, "decode_1_tokens_per_second",
                                 course.decode[0], "decode_16_tokens_per_second", course.decode[1]));
    return true;
}

int main(int argc, char **argv)
{
    static const Field options[] = {
        MODEL_ARGUMENT(Settings),
        {FIELD("--context", FIELD_INTEGER, offsetof(Settings, context)), .default_value = "256", .min = KV_BLOCK_SIZE,
         .max = 0x1p20, .metavar = "N", .help = "tokens in each prompt"},
        {FIELD("--steps", FIELD_INTEGER, offsetof(Settings, steps)), .default_value = "32", .min = 1, .max = 0x1p20,
         .metavar = "N", .help = "passes of decoding that are timed together"},
        {FIELD("--rounds", FIELD_INTEGER, offsetof(Settings, rounds)), .default_value = "3", .min = 1, .max = 1000,
         .metavar = "N", .help = "of which the best counts"},
        {0},
    };
    static const Program program = {
        .name = "benchmark-engine",
        .usage = "MODEL [OPTION]...",
        .summary = "Prints as JSON the engine's rates of prefill, and of decoding for 1 and 16 streams of distinct "
                   "prompts, beside the memory's read bandwidth.",
        .examples = "  benchmark-engine HuggingFaceTB/SmolLM2-135M-Instruct\n",
        .options = options,
        .settings_size = sizeof(Settings),
        .needs_device = true,
        .run = benchmark_run,
    };
    return program_main(&program, argc, argv);
}
