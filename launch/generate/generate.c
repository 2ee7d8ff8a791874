/* minx-generate: submits one request to an engine, steps it to the end, and prints the text as it comes. */
#include "launch/generate/generate.h"

#include "core/config/json.h"
#include "core/text.h"
#include "launch/common/text/detokenizer.h"
#include "launch/common/text/prompt.h"
#include "launch/common/text/text_stream.h"
#include "launch/generate/classify.h"
#include "launch/generate/prompt_options.h"
#include "launch/generate/sampling_options.h"

#define NO_PROMPT "there is nothing to continue; give --prompt or --ids"

enum { DEFAULT_MAX_TOKENS = 256 };

typedef struct {
    const Session *session;
    const GenerateSettings *settings;
    Inference inference;
    const GenerationConfig *config;
    EngineRequest request;

    Tokens output;
    float *logprobs; /* for each token of the output */
    Detokenizer detokenizer;
    int64_t printed_bytes;
    FinishReason finish_reason;
} Generation;

/* Returns the length of the whole sequence, or of the prompt if an encoder reads that and it is longer. */
static int64_t generation_max_model_len(const Generation *generation)
{
    const EngineRequest *request = &generation->request;
    int64_t decoder_length = prompt_decoder_length(&generation->inference, request->prompt) + request->max_tokens;
    return max_i64(request->prompt.count, decoder_length);
}

static bool max_tokens_resolve(Generation *generation, Error *error)
{
    const Model *model = &generation->inference.model;
    EngineRequest *request = &generation->request;
    int64_t prompt_length = prompt_decoder_length(&generation->inference, request->prompt);
    int64_t wanted = generation->settings->max_tokens;
    if (!session_has_option(generation->session, "--max-tokens") &&
        !generation_config_max_tokens(generation->config, prompt_length, DEFAULT_MAX_TOKENS, &wanted, error)) {
        error_append(error, "; give --max-tokens");
        return false;
    }
    /* The last token is never computed, so it needs no position. */
    int64_t possible = GENERATE_MAX_TOKENS;
    if (model->has_learned_positions)
        possible = model->context_length + 1 - request->prompt.count;
    request->max_tokens = min_i64(wanted, possible);
    return true;
}

static void length_warn(const Generation *generation)
{
    int64_t trained_length = inference_trained_length(&generation->inference);
    if (!trained_length)
        trained_length = generation->inference.model.context_length;
    if (generation_max_model_len(generation) > trained_length + 1)
        log_notice(generation->session->log,
                   "the model was trained on %lld tokens at a time, so text beyond that length may be poor",
                   (long long)trained_length);
}

/* Fills in the request's sampling parameters, prompt and length. */
static bool request_prepare(Generation *generation, time_t now, Error *error)
{
    const Inference *inference = &generation->inference;
    const GenerateSettings *settings = generation->settings;
    EngineRequest *request = &generation->request;
    if (!generation_config_read(inference, settings->generation_override, &generation->config, error) ||
        !sampling_options_resolve(inference, settings, generation->config, &request->sampling, error) ||
        !prompt_options_read(inference, settings, now, &request->prompt, &request->encoder_inputs, error) ||
        !inference_check_length(inference, "the prompt", request->prompt.count, error) ||
        !max_tokens_resolve(generation, error))
        return false;
    length_warn(generation);
    return true;
}

static void new_text_print(Generation *generation, bool is_complete)
{
    Pool pool = {0};
    Text text = text_stream_read(&pool, generation->detokenizer.text, is_complete, &generation->printed_bytes);
    if (!generation->session->json && text.size)
        session_print_generated(generation->session, text);
    pool_free(&pool);
}

static bool on_token(EngineRequest *request, const SamplerOutput *sampled, bool is_prompt_token)
{
    Generation *generation = request->context;
    generation->output.ids[generation->output.count] = sampled->token.id;
    generation->logprobs[generation->output.count] = sampled->token.logprob;
    generation->output.count++;
    bool continues = detokenizer_add(&generation->detokenizer, sampled->token.id);
    new_text_print(generation, false);
    return continues;
}

static void on_finish(EngineRequest *request, FinishReason reason)
{
    Generation *generation = request->context;
    generation->finish_reason = reason;
}

/* Sets up the request's callbacks, and all that they write to. */
static void output_prepare(Generation *generation)
{
    Pool *pool = generation->session->pool;
    const Inference *inference = &generation->inference;
    EngineRequest *request = &generation->request;
    request->logprobs = generation->session->json;
    request->on_token = on_token;
    request->on_finish = on_finish;
    request->context = generation;
    prompt_move_to_encoder(pool, inference, generation->config, request);

    DetokenizerSettings settings = {
        .tokenizer = inference->assets.has_tokenizer ? &inference->assets.tokenizer : NULL,
        .config = generation->config,
        .starts_new_text = generation->settings->chat || prompt_goes_to_encoder(inference),
        .ignore_eos = generation->settings->ignore_eos,
    };
    generation->detokenizer = detokenizer_create(pool, settings, request->prompt, (Text){0});
    generation->output.ids = POOL_NEW(pool, int32_t, request->max_tokens);
    generation->logprobs = POOL_NEW(pool, float, request->max_tokens);
}

static json_t *output_to_json(const Generation *generation)
{
    json_t *ids = json_array();
    json_t *logprobs = json_array();
    for (int64_t i = 0; i < generation->output.count; i++) {
        json_array_append_new(ids, json_integer(generation->output.ids[i]));
        json_array_append_new(logprobs, json_real(generation->logprobs[i]));
    }
    Text text = text_repair_utf8(generation->session->pool, generation->detokenizer.text);
    const char *finish_reason = generation->finish_reason == FINISH_STOP ? "stop" : "length";
    return json_pack("{s:s%,s:o,s:o,s:s}", "text", text.bytes, (size_t)text.size, "ids", ids, "logprobs", logprobs,
                     "finish_reason", finish_reason);
}

static void output_finish(Generation *generation)
{
    const Session *session = generation->session;
    detokenizer_finish(&generation->detokenizer);
    new_text_print(generation, true);
    if (session->json) {
        session_print_json(session, output_to_json(generation));
        return;
    }
    /* A model without a tokenizer has only ids to show. */
    if (!generation->inference.assets.has_tokenizer)
        for (int64_t i = 0; i < generation->output.count; i++)
            session_print(session, "%s%d", i ? "," : "", generation->output.ids[i]);
    session_print(session, "\n");
}

static bool generation_run(Generation *generation, Error *error)
{
    EngineConfig config = {.max_model_len = generation_max_model_len(generation), .max_num_seqs = 1};
    Engine *engine = NULL;
    if (!inference_start_engine(&generation->inference, config, &engine, error))
        return false;
    if (generation->settings->inference.dry_run)
        return true;

    output_prepare(generation);
    if (engine_is_driver(engine))
        engine_submit(engine, &generation->request);
    while (engine_step(engine))
        continue;
    if (world_max(generation->session->world, generation->finish_reason == FINISH_ERROR))
        return FAIL_RUN(error, "the logits of %s are not finite%s; try an earlier checkpoint",
                        generation->inference.source.folder, generation_config_failure_hint(generation->config));
    output_finish(generation);
    return true;
}

/* A dry run needs no prompt. */
static bool lacks_prompt(const GenerateSettings *settings)
{
    return !settings->prompt && !settings->ids && !settings->inference.dry_run;
}

static bool language_model_options_check(const Inference *inference, const GenerateSettings *settings, Error *error)
{
    if (settings->images.count && !inference->model.vision)
        return FAIL_INPUT(error, "%s reads no images; drop --image", inference->name);
    if (session_has_option(inference->session, "--top"))
        return FAIL_INPUT(error, "--top counts a classifier's labels; drop it, or did you mean --top-k?");
    if (lacks_prompt(settings))
        return FAIL_INPUT(error, NO_PROMPT);
    return true;
}

bool generate(const Session *session, const void *untyped, Error *error)
{
    const GenerateSettings *settings = untyped;
    if (lacks_prompt(settings) && !settings->images.count)
        return FAIL_INPUT(error, NO_PROMPT);
    if ((settings->chat && settings->ids) || (settings->system && !settings->chat))
        return FAIL_INPUT(error, "--system goes with --chat, and --chat with --prompt");

    /* A chat template may show the time, so all ranks take rank 0's. */
    time_t now = time(NULL);
    world_broadcast(session->world, 0, &now, sizeof now);

    Generation *generation = POOL_NEW(session->pool, Generation, 1);
    *generation = (Generation){.session = session, .settings = settings};
    Inference *inference = &generation->inference;
    /* A dry run can do without the tokenizer, unless there are images to place in the text. */
    bool has_text = settings->prompt && !settings->ids;
    bool needs_tokenizer = has_text && (!settings->inference.dry_run || settings->images.count);
    if (!inference_open(session, &settings->inference, needs_tokenizer, inference, error))
        return false;
    if (vision_is_classifier(inference->model.vision))
        return classify(inference, settings, error);
    return language_model_options_check(inference, settings, error) &&
           world_all_ok(session->world, request_prepare(generation, now, error), error) &&
           generation_run(generation, error);
}
