#include "launch/generate/generate.h"

#include <string.h>

#include "core/config/json.h"
#include "core/number.h"
#include "core/text.h"
#include "launch/common/text/chat_prompt.h"
#include "launch/common/text/detokenizer.h"
#include "launch/common/text/text_stream.h"
#include "launch/generate/classify.h"
#include "launch/generate/sampling_options.h"

#define NO_PROMPT "there is nothing to continue; give --prompt or --ids"

enum { USUAL_TOKENS = 256 };

typedef struct {
    const Session *session;
    const GenerateSettings *settings;
    Inference inference;
    const GenerationConfig *config;
    time_t now; /* rank 0's, since a template may show it */
    Tokens prompt;
    EncoderInputs exhibits;
    int64_t max_tokens;
    SamplingParams sampling;

    Tokens reply;
    float *logprobs;
    Detokenizer detokenizer;
    int64_t printed; /* bytes of the text */
    FinishReason ending;
} Generation;

static bool ids_parse(Pool *pool, const char *list, int64_t vocabulary, Tokens *tokens, Error *error)
{
    char *rest = pool_format(pool, "%s", list);
    for (char *item; (item = strsep(&rest, ", "));) {
        int64_t id = 0;
        if (item[0] && (!number_parse_integer(item, &id) || id < 0 || id >= vocabulary))
            return FAIL_INPUT(error, "--ids must list numbers from 0 to %lld, not '%s'", (long long)vocabulary - 1,
                              item);
        if (item[0])
            POOL_APPEND(pool, tokens->ids, tokens->count, (int32_t)id);
    }
    return tokens->count > 0 || FAIL_INPUT(error, "--ids needs at least one id");
}

static bool chat_encode(Generation *generation, Error *error)
{
    const GenerateSettings *settings = generation->settings;
    const Inference *inference = &generation->inference;
    Pool *pool = generation->session->pool;
    if (!prompt_has_chat_template(inference))
        return FAIL_INPUT(error, "%s has no chat template; drop --chat, or use a model that is tuned for chat",
                          settings->inference.model);
    Chat chat = {.messages = json_own(pool, json_array()), .add_generation_prompt = true, .now = generation->now};
    if (settings->system)
        json_array_append_new(chat.messages,
                              json_pack("{s:s,s:o}", "role", "system", "content", json_string_lossy(settings->system)));
    json_array_append_new(chat.messages,
                          json_pack("{s:s,s:o}", "role", "user", "content", json_string_lossy(settings->prompt)));
    ChatPrompt prompt = {
        .chat = chat, .images = {settings->images, true}, .add_special_tokens = chat_adds_special_tokens(inference)};
    return prompt_chat_format(pool, inference, &prompt.format, error) &&
           prompt_from_chat(pool, inference, prompt, &generation->prompt, &generation->exhibits, error);
}

/* Unless it says where they go, the images come first, each on a line. */
static Text prompt_with_marks(Pool *pool, const Inference *inference, const GenerateSettings *settings)
{
    const char *text = settings->prompt;
    const char *token = inference->image_chat.image_token;
    for (int i = 0; i < settings->images.count && !strstr(settings->prompt, token); i++)
        text = pool_format(pool, "%s\n%s", token, text);
    return text_of(text);
}

static bool prompt_read(Generation *generation, Error *error)
{
    const GenerateSettings *settings = generation->settings;
    const Inference *inference = &generation->inference;
    Pool *pool = generation->session->pool;
    Tokens *prompt = &generation->prompt;
    /* A dry run may lack a prompt, or the tokenizer to count it with. It then allows for a token for each byte. */
    if (!settings->ids && (!settings->prompt || !inference->assets.has_tokenizer)) {
        prompt->count = 1 + (settings->prompt ? (int64_t)strlen(settings->prompt) : 0);
        return true;
    }
    if (settings->chat)
        return chat_encode(generation, error) && prompt_fill_empty(inference, prompt, error);
    return (settings->ids ? ids_parse(pool, settings->ids, inference->model.vocab_size, prompt, error)
                          : prompt_from_text(pool, inference, prompt_with_marks(pool, inference, settings), true,
                                             prompt, error)) &&
           prompt_add_images(pool, inference, (PromptImages){settings->images, true}, prompt, &generation->exhibits,
                             error) &&
           prompt_fill_empty(inference, prompt, error);
}

/* The longer of the sequence and what an encoder reads beside it. */
static int64_t generation_span(const Generation *generation)
{
    return max_i64(generation->prompt.count,
                   prompt_decoder_length(&generation->inference, generation->prompt) + generation->max_tokens);
}

static bool length_settle(Generation *generation, Error *error)
{
    const Model *model = &generation->inference.model;
    int64_t lead = prompt_decoder_length(&generation->inference, generation->prompt);
    int64_t wanted = generation->settings->max_tokens;
    if (!session_has_option(generation->session, "--max-tokens") &&
        !generation_config_max_tokens(generation->config, lead, USUAL_TOKENS, &wanted, error)) {
        error_append(error, "; give --max-tokens");
        return false;
    }
    /* The last token is never fed back, so it needs no position. */
    int64_t room =
        model->has_learned_positions ? model->context_length + 1 - generation->prompt.count : GENERATE_MAX_TOKENS;
    generation->max_tokens = min_i64(wanted, room);
    return true;
}

static bool generation_prepare(Generation *generation, Error *error)
{
    const Inference *inference = &generation->inference;
    const GenerateSettings *settings = generation->settings;
    if (!generation_config_read(inference, settings->generation_override, &generation->config, error) ||
        !sampling_options_resolve(inference, settings, generation->config, &generation->sampling, error) ||
        !prompt_read(generation, error) ||
        !inference_check_length(inference, "the prompt", generation->prompt.count, error) ||
        !length_settle(generation, error))
        return false;
    int64_t trained = inference_trained_length(inference);
    trained = trained ? trained : inference->model.context_length;
    if (generation_span(generation) > trained + 1)
        log_notice(generation->session->log,
                   "the model was trained on %lld tokens at a time, so text beyond that length may be poor",
                   (long long)trained);
    return true;
}

static void text_print(Generation *generation, bool complete)
{
    Pool pool = {0};
    Text fresh = text_stream_read(&pool, generation->detokenizer.text, complete, &generation->printed);
    if (!generation->session->json && fresh.size)
        session_print_generated(generation->session, fresh);
    pool_free(&pool);
}

static json_t *reply_describe(const Generation *generation, bool ended)
{
    json_t *ids = json_array();
    json_t *logprobs = json_array();
    for (int64_t i = 0; i < generation->reply.count; i++) {
        json_array_append_new(ids, json_integer(generation->reply.ids[i]));
        json_array_append_new(logprobs, json_real(generation->logprobs[i]));
    }
    Text text = text_repair_utf8(generation->session->pool, generation->detokenizer.text);
    return json_pack("{s:s%,s:o,s:o,s:s}", "text", text.bytes, (size_t)text.size, "ids", ids, "logprobs", logprobs,
                     "finish_reason", ended ? "stop" : "length");
}

/* A model without a tokenizer has only ids to show. */
static void reply_end(const Generation *generation)
{
    for (int64_t i = 0; !generation->inference.assets.has_tokenizer && i < generation->reply.count; i++)
        session_print(generation->session, i ? ",%d" : "%d", generation->reply.ids[i]);
    session_print(generation->session, "\n");
}

static bool reply_continue(EngineRequest *request, const SamplerOutput *sample, bool of_prompt)
{
    Generation *generation = request->context;
    generation->logprobs[generation->reply.count] = sample->token.logprob;
    generation->reply.ids[generation->reply.count++] = sample->token.id;
    bool goes_on = detokenizer_add(&generation->detokenizer, sample->token.id);
    text_print(generation, false);
    return goes_on;
}

static void reply_conclude(EngineRequest *request, FinishReason ending)
{
    ((Generation *)request->context)->ending = ending;
}

static Detokenizer reply_detokenizer(const Generation *generation, Tokens prompt)
{
    const ModelAssets *companions = &generation->inference.assets;
    DetokenizerSettings settings = {
        .tokenizer = companions->has_tokenizer ? &companions->tokenizer : NULL,
        .config = generation->config,
        .starts_new_text = generation->settings->chat || prompt_goes_to_encoder(&generation->inference),
        .ignore_eos = generation->settings->ignore_eos,
    };
    return detokenizer_create(generation->session->pool, settings, prompt, (Text){0});
}

static bool generation_run(Generation *generation, Error *error)
{
    const GenerateSettings *settings = generation->settings;
    const Session *session = generation->session;
    EngineConfig limits = {.max_model_len = generation_span(generation), .max_num_seqs = 1};
    Engine *engine = NULL;
    if (!inference_start_engine(&generation->inference, limits, &engine, error))
        return false;
    if (settings->inference.dry_run)
        return true;
    generation->reply.ids = POOL_NEW(session->pool, int32_t, generation->max_tokens);
    generation->logprobs = POOL_NEW(session->pool, float, generation->max_tokens);
    EngineRequest request = {
        .prompt = generation->prompt,
        .max_tokens = generation->max_tokens,
        .sampling = generation->sampling,
        .logprobs = session->json,
        .on_token = reply_continue,
        .on_finish = reply_conclude,
        .context = generation,
        .encoder_inputs = generation->exhibits,
    };
    prompt_move_to_encoder(session->pool, &generation->inference, generation->config, &request);
    generation->detokenizer = reply_detokenizer(generation, request.prompt);
    if (session->world->rank == 0) {
        engine_submit(engine, &request);
        engine_shutdown(engine);
    }
    engine_run(engine);
    if (world_max(session->world, generation->ending == FINISH_ERROR))
        return FAIL_RUN(error, "the logits of %s are not finite%s; try an earlier checkpoint",
                        generation->inference.source.folder, generation_config_failure_hint(generation->config));
    detokenizer_finish(&generation->detokenizer);
    text_print(generation, true);
    if (session->json)
        session_print_json(session, reply_describe(generation, generation->ending == FINISH_STOP));
    else
        reply_end(generation);
    return true;
}

bool generate(const Session *session, const void *untyped, Error *error)
{
    const GenerateSettings *settings = untyped;
    bool dry = settings->inference.dry_run;
    if (!settings->prompt && !settings->ids && !settings->images.count && !dry)
        return FAIL_INPUT(error, NO_PROMPT);
    if ((settings->chat && settings->ids) || (settings->system && !settings->chat))
        return FAIL_INPUT(error, "--system goes with --chat, and --chat with --prompt");
    Generation *generation = POOL_NEW(session->pool, Generation, 1);
    *generation = (Generation){.session = session, .settings = settings, .now = time(NULL)};
    world_broadcast(session->world, 0, &generation->now, sizeof generation->now);
    Inference *inference = &generation->inference;
    if (!inference_open(session, &settings->inference,
                        settings->prompt && !settings->ids && (!dry || settings->images.count), inference, error))
        return false;
    if (vision_is_classifier(inference->model.vision))
        return classify(inference, settings, error);
    if (settings->images.count && !inference->model.vision)
        return FAIL_INPUT(error, "%s reads no images; drop --image", inference->name);
    if (session_has_option(session, "--top"))
        return FAIL_INPUT(error, "--top counts a classifier's labels; drop it, or did you mean --top-k?");
    if (!settings->prompt && !settings->ids && !dry)
        return FAIL_INPUT(error, NO_PROMPT);
    return world_all_ok(session->world, generation_prepare(generation, error), error) &&
           generation_run(generation, error);
}
