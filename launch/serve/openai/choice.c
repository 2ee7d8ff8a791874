#include "launch/serve/openai/choice.h"

#include <math.h>

#include "core/math/random.h"
#include "core/memory/meter.h"
#include "launch/serve/server.h"

static void logprob_append(Choice *choice, const SamplerOutput *sample, int64_t offset)
{
    ChoiceOutput *output = &choice->output;
    if (!choice->params->logprobs)
        return;
    LogprobEntry entry = {.sample = *sample, .offset = offset};
    POOL_APPEND(&choice->pool, output->logprobs, output->logprob_count, entry);
}

static void prompt_token_append(Choice *choice, const SamplerOutput *sample)
{
    const Tokenizer *tokenizer = server_tokenizer(choice->http_request->server);
    int32_t id = sample->token.id;
    logprob_append(choice, sample, min_i64(choice->prompt_offset, choice->echo_size));
    /* At the start of a text, decoding drops the space that encoding put there. */
    if (choice->prompt_offset == 0)
        choice->prompt_offset = tokenizer_decode(&choice->pool, tokenizer, (Tokens){&id, 1}).size;
    else
        choice->prompt_offset += tokenizer_token_bytes(tokenizer, id).size;
}

/* Measures the time to first token (TTFT), and after that the inter-token latency. */
static void latency_observe(Choice *choice)
{
    ServerMetrics *metrics = &choice->http_request->server->metrics;
    bool is_first = choice->output.tokens.count == 0;
    double now = clock_seconds();
    histogram_observe(is_first ? &metrics->time_to_first_token : &metrics->inter_token_latency,
                      now - choice->last_token_time);
    choice->last_token_time = now;
}

/* Returns false if the token ends the choice, as an end token or by completing a stop string. */
static bool generated_token_append(Choice *choice, const SamplerOutput *sample)
{
    ChoiceOutput *output = &choice->output;
    int32_t id = sample->token.id;
    latency_observe(choice);
    POOL_APPEND(&choice->pool, output->tokens.ids, output->tokens.count, id);
    logprob_append(choice, sample, output->text.size);
    bool continues = detokenizer_add(&choice->detokenizer, id);
    output->text = choice->detokenizer.text;
    output->stable_size = detokenizer_safe_size(&choice->detokenizer);
    return continues;
}

/* A change to a choice's output. It may allocate, so it runs under the memory meter. */
typedef struct {
    Choice *choice;
    const SamplerOutput *sample; /* NULL when the choice finishes */
    bool is_prompt;
    bool continues; /* the result */
} ChoiceUpdate;

static void update_apply(void *context)
{
    ChoiceUpdate *update = context;
    if (!update->sample) {
        detokenizer_finish(&update->choice->detokenizer);
    } else if (update->is_prompt) {
        prompt_token_append(update->choice, update->sample);
        update->continues = true;
    } else {
        update->continues = generated_token_append(update->choice, update->sample);
    }
}

/* Applies an update, or rolls it back if there is no memory for it. Returns whether generation continues. The caller
 * takes the mutex outside the meter, so that a longjmp cannot skip its release. */
static bool update_run_metered(ChoiceUpdate update)
{
    Choice *choice = update.choice;
    if (choice->output.memory_status != RESERVE_OK)
        return false;
    ChoiceOutput output_before = choice->output;
    Detokenizer detokenizer_before = choice->detokenizer;
    Pool pool_before = choice->pool;
    ReserveStatus status = meter_run(&choice->http_request->reservation, update_apply, &update);
    if (status == RESERVE_OK)
        return update.continues;
    choice->output = output_before;
    choice->output.memory_status = status;
    choice->detokenizer = detokenizer_before;
    choice->pool = pool_before;
    return false;
}

/* The engine calls this on its own thread, for each token. */
static bool choice_on_token(EngineRequest *engine_request, const SamplerOutput *sample, bool is_prompt)
{
    Choice *choice = engine_request->context;
    pthread_mutex_lock(choice->mutex);
    bool continues = update_run_metered((ChoiceUpdate){.choice = choice, .sample = sample, .is_prompt = is_prompt});
    pthread_mutex_unlock(choice->mutex);
    if (choice->params->stream && continues && !is_prompt)
        request_wake(choice->http_request);
    return continues;
}

static FinishReason finish_reason_resolve(const Choice *choice, FinishReason engine_reason)
{
    if (choice->output.memory_status != RESERVE_OK)
        return FINISH_ERROR;
    /* The text that the detokenizer had held back may have completed a stop string. */
    if (engine_reason == FINISH_LENGTH && choice->detokenizer.hit_stop)
        return FINISH_STOP;
    return engine_reason;
}

/* The engine calls this once, on its own thread. The HTTP request may be freed as soon as the lock is released. */
static void choice_on_finish(EngineRequest *engine_request, FinishReason reason)
{
    Choice *choice = engine_request->context;
    ChoiceOutput *output = &choice->output;
    pthread_mutex_lock(choice->mutex);
    update_run_metered((ChoiceUpdate){.choice = choice});
    output->text = choice->detokenizer.text;
    output->stable_size = output->text.size;
    output->finished = true;
    output->finish_reason = finish_reason_resolve(choice, reason);
    choice->http_request->server->sequences--;
    request_wake(choice->http_request);
    pthread_mutex_unlock(choice->mutex);
}

/* With a seed, each prompt's first choice is what that seed gives anywhere else. Without one, all choices differ. */
static uint64_t choice_seed(const CompletionRequest *params, int64_t index)
{
    int64_t stream = params->is_seeded ? index % params->n : index;
    return stream ? random_bits(params->sampling.seed, (uint64_t)stream) : params->sampling.seed;
}

static void engine_request_init(Choice *choice, const Prompt *prompt, int64_t index)
{
    const CompletionRequest *params = choice->params;
    const Server *server = choice->http_request->server;
    EngineRequest *engine_request = &choice->engine_request;
    *engine_request = (EngineRequest){
        .prompt = prompt->tokens,
        .max_tokens = prompt->max_tokens,
        .sampling = params->sampling,
        .logprobs = params->logprobs,
        .top_logprobs = (int)params->top_logprobs,
        .prompt_logprobs = params->echo && params->logprobs,
        .on_token = choice_on_token,
        .on_finish = choice_on_finish,
        .context = choice,
        .encoder_inputs = prompt->encoder_inputs,
        .cache_salt = params->cache_salt,
    };
    engine_request->sampling.seed = choice_seed(params, index);
    prompt_move_to_encoder(&choice->http_request->pool, &server->inference, server->generation_config, engine_request);
    meter_charge(sequence_waiting_bytes(engine_request));
}

static void choice_free(void *object)
{
    Choice *choice = object;
    pool_free(&choice->pool);
}

void choice_init(Choice *choice, HttpRequest *request, const CompletionRequest *params, int64_t index,
                 pthread_mutex_t *mutex)
{
    const Server *server = request->server;
    const Prompt *prompt = &params->prompts.items[index / params->n];
    Text echo = params->echo ? prompt->text : (Text){0};
    *choice = (Choice){
        .http_request = request,
        .params = params,
        .echo_size = echo.size,
        .mutex = mutex,
        .last_token_time = request->arrival_time,
    };
    pool_defer(&request->pool, choice_free, choice);
    engine_request_init(choice, prompt, index);
    DetokenizerSettings settings = {
        .tokenizer = server_tokenizer(server),
        .config = server->generation_config,
        .starts_new_text = params->starts_message || prompt_goes_to_encoder(&server->inference),
        .ignore_eos = params->ignore_eos,
        .stops = params->stops,
        .stop_count = params->stop_count,
    };
    choice->detokenizer = detokenizer_create(&choice->pool, settings, choice->engine_request.prompt, echo);
    choice->output.text = choice->detokenizer.text;
    /* Nothing predicts a prompt's first token, so the engine does not report it. */
    if (params->echo)
        prompt_token_append(choice, &(SamplerOutput){.token = {.id = prompt->tokens.ids[0], .logprob = NAN}});
}

ChoiceOutput choice_snapshot(const Choice *choice)
{
    pthread_mutex_lock(choice->mutex);
    ChoiceOutput output = choice->output;
    pthread_mutex_unlock(choice->mutex);
    return output;
}
