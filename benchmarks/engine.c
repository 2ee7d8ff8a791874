/* Measures the inference engine's prefill and decode throughput with nothing around it. For comparison it measures the
 * memory bandwidth of the same threads, which bounds decoding. */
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
} EngineBenchmarkSettings;

/* One run of some streams, each with a prompt of its own. The times are those of the last stream's tokens. */
typedef struct {
    int64_t streams, steps;
    EngineRequest requests[MAX_STREAMS];
    int64_t tokens; /* that the last stream has had */
    double start_time, first_token_time, last_token_time;
} EngineTrial;

/* The last stream's first token shows that every prefill is done. From then on, each step gives each stream a token. */
static bool on_token(EngineRequest *request, const SamplerOutput *output, bool is_prompt_token)
{
    EngineTrial *trial = request->context;
    if (request != &trial->requests[trial->streams - 1])
        return trial->tokens < trial->steps;
    trial->last_token_time = clock_seconds();
    if (trial->tokens == 0)
        trial->first_token_time = trial->last_token_time;
    trial->tokens++;
    return trial->tokens <= trial->steps;
}

static void on_finish(EngineRequest *request, FinishReason reason)
{
    ASSERT(reason == FINISH_STOP && request->num_cached_tokens == 0);
}

typedef struct {
    const EngineBenchmarkSettings *settings;
    Inference inference;
    Engine *engine;
    uint64_t random_ids; /* drawn so far; no two prompts are alike, so that the prefix cache never hits */
} EngineBenchmark;

static Tokens prompt_create(EngineBenchmark *benchmark)
{
    int64_t length = benchmark->settings->context;
    uint64_t vocab_size = (uint64_t)benchmark->inference.model.vocab_size;
    Tokens prompt = {POOL_NEW(benchmark->inference.session->pool, int32_t, length), length};
    for (int64_t i = 0; i < length; i++)
        prompt.ids[i] = (int32_t)(random_bits(1, benchmark->random_ids++) % vocab_size);
    return prompt;
}

/* In tokens a second. */
typedef struct {
    double prefill, decode;
} Throughput;

static Throughput trial_run(EngineBenchmark *benchmark, int64_t streams)
{
    EngineTrial trial = {.streams = streams, .steps = benchmark->settings->steps};
    for (int64_t i = 0; i < streams; i++) {
        trial.requests[i] = (EngineRequest){
            .prompt = prompt_create(benchmark),
            .max_tokens = INT32_MAX,
            .on_token = on_token,
            .on_finish = on_finish,
            .context = &trial,
        };
        engine_submit(benchmark->engine, &trial.requests[i]);
    }
    trial.start_time = clock_seconds();
    while (engine_step(benchmark->engine))
        continue;
    return (Throughput){
        .prefill = (double)(streams * benchmark->settings->context) / (trial.first_token_time - trial.start_time),
        .decode = (double)(streams * trial.steps) / (trial.last_token_time - trial.first_token_time),
    };
}

/* Returns the bytes a second at which `threads` read a buffer without zeros. The C library's search for a byte that is
 * not there is this processor's widest plain read. */
static double bandwidth_measure(Arena buffer, int threads, int64_t repeats)
{
    double start_time = clock_seconds();
    for (int64_t i = 0; i < repeats; i++) {
#pragma omp parallel num_threads(threads)
        {
            Range part = range_split(buffer.capacity, omp_get_num_threads(), omp_get_thread_num());
            ASSERT(!memchr(buffer.base + part.first, 0, (size_t)part.count));
        }
    }
    return (double)(repeats * buffer.capacity) / (clock_seconds() - start_time);
}

static bool benchmark_open(const Session *session, EngineBenchmark *benchmark, Error *error)
{
    const EngineBenchmarkSettings *settings = benchmark->settings;
    if (session->world->size > 1 || !session->backend->host_memory)
        return FAIL_INPUT(error, "this measures one rank on a CPU; drop mpirun, and use --device cpu");
    /* The first streams already decode while the later ones are in their prefill. */
    int64_t head_start = MAX_STREAMS * (2 + settings->context / 256);
    int64_t max_model_len = settings->context + settings->steps + head_start;
    EngineConfig config = {
        .max_model_len = max_model_len,
        .max_num_seqs = MAX_STREAMS,
        .kv_cache_tokens = MAX_STREAMS * round_up(max_model_len, KV_BLOCK_SIZE),
    };
    return inference_open(session, &settings->inference, false, &benchmark->inference, error) &&
           inference_start_engine(&benchmark->inference, config, &benchmark->engine, error);
}

static bool benchmark_run(const Session *session, const void *untyped, Error *error)
{
    const EngineBenchmarkSettings *settings = untyped;
    Backend *backend = session->backend;
    EngineBenchmark *benchmark = POOL_NEW(session->pool, EngineBenchmark, 1);
    benchmark->settings = settings;
    if (!benchmark_open(session, benchmark, error))
        return false;
    int64_t weight_bytes = model_loader_bytes(&benchmark->inference.plan);
    Arena buffer;
    if (!backend_reserve(session->pool, backend, weight_bytes, &buffer, error))
        return false;
    memset(buffer.base, 1, (size_t)weight_bytes);

    double prefill = 0.0, decode_alone = 0.0, decode_batched = 0.0, bandwidth = 0.0;
    for (int64_t round = 0; round < settings->rounds; round++) {
        Throughput alone = trial_run(benchmark, 1);
        prefill = fmax(prefill, alone.prefill);
        decode_alone = fmax(decode_alone, alone.decode);
        /* A shared host's bandwidth drifts, so it is measured right after the trial that is compared with it. */
        bandwidth = fmax(bandwidth, bandwidth_measure(buffer, backend->threads, settings->steps));
        decode_batched = fmax(decode_batched, trial_run(benchmark, MAX_STREAMS).decode);
    }

    json_t *result = json_object();
    json_object_set_new(result, "kernels", json_string(backend->kernels_name));
    json_object_set_new(result, "threads", json_integer(backend->threads));
    json_object_set_new(result, "context", json_integer(settings->context));
    json_object_set_new(result, "read_bytes_per_second", json_real(bandwidth));
    json_object_set_new(result, "weight_bytes", json_integer(weight_bytes));
    json_object_set_new(result, "prefill_tokens_per_second", json_real(prefill));
    json_object_set_new(result, "decode_1_tokens_per_second", json_real(decode_alone));
    json_object_set_new(result, "decode_16_tokens_per_second", json_real(decode_batched));
    session_print_json(session, result);
    return true;
}

#define AT(member) offsetof(EngineBenchmarkSettings, member)

int main(int argc, char **argv)
{
    static const Field options[] = {
        MODEL_ARGUMENT(EngineBenchmarkSettings),
        {FIELD("--context", FIELD_INTEGER, AT(context)), .default_value = "256", .min = KV_BLOCK_SIZE, .max = 0x1p20,
         .metavar = "N", .help = "tokens in each prompt"},
        {FIELD("--steps", FIELD_INTEGER, AT(steps)), .default_value = "32", .min = 1, .max = 0x1p20, .metavar = "N",
         .help = "decode steps that are timed together"},
        {FIELD("--rounds", FIELD_INTEGER, AT(rounds)), .default_value = "3", .min = 1, .max = 1000, .metavar = "N",
         .help = "repetitions, of which the best counts"},
        {0},
    };
    static const Program program = {
        .name = "benchmark-engine",
        .usage = "MODEL [OPTION]...",
        .summary = "Prints as JSON the engine's rates of prefill, and of decoding for 1 and 16 streams of distinct "
                   "prompts, beside the memory's read bandwidth.",
        .examples = "  benchmark-engine HuggingFaceTB/SmolLM2-135M-Instruct\n",
        .options = options,
        .settings_size = sizeof(EngineBenchmarkSettings),
        .needs_device = true,
        .run = benchmark_run,
    };
    return program_main(&program, argc, argv);
}
