#include "launch/serve/openai/choice.h"

#include <math.h>

#include "core/math/random.h"
#include "core/memory/meter.h"
#include "launch/serve/server.h"

static void sample_log(Choice *choice, const SamplerOutput *sample, int64_t offset)
{
    ChoiceOutput *progress = &choice->output;
    if (choice->params->logprobs)
        POOL_APPEND(&choice->pool, progress->logprobs, progress->logprob_count, ((LogprobEntry){*sample, offset}));
}

/* Decoding drops the space that encoding put before a text. */
static void prompt_add(Choice *choice, const SamplerOutput *sample)
{
    const Tokenizer *tokenizer = server_tokenizer(choice->http_request->server);
    int32_t id = sample->token.id;
    sample_log(choice, sample, min_i64(choice->prompt_offset, choice->echo_size));
    choice->prompt_offset += choice->prompt_offset ? tokenizer_token_bytes(tokenizer, id).size
                                                   : tokenizer_decode(&choice->pool, tokenizer, (Tokens){&id, 1}).size;
}

/* Gives whether the reply goes on. */
static bool reply_add(Choice *choice, const SamplerOutput *sample)
{
    Server *server = choice->http_request->server;
    ChoiceOutput *progress = &choice->output;
    int32_t id = sample->token.id;
    int64_t offset = progress->text.size;
    double now = clock_seconds();
    histogram_observe(progress->tokens.count ? &server->metrics.inter_token_latency
                                             : &server->metrics.time_to_first_token,
                      now - choice->last_token_time);
    choice->last_token_time = now;
    POOL_APPEND(&choice->pool, progress->tokens.ids, progress->tokens.count, id);
    sample_log(choice, sample, offset);
    bool goes_on = detokenizer_add(&choice->detokenizer, id);
    progress->text = choice->detokenizer.text;
    progress->stable_size = detokenizer_safe_size(&choice->detokenizer);
    return goes_on;
}

/* A change to a choice that may allocate. */
typedef struct {
    Choice *choice;
    const SamplerOutput *sample; /* NULL at its end */
    bool of_prompt, goes_on;
} Change;

static void change_make(void *context)
{
    Change *change = context;
    if (!change->sample)
        detokenizer_finish(&change->choice->detokenizer);
    else if (change->of_prompt)
        prompt_add(change->choice, change->sample);
    change->goes_on = change->sample && (change->of_prompt || reply_add(change->choice, change->sample));
}

/* With the mutex held. Gives whether the reply goes on. */
static bool choice_change(Choice *choice, const SamplerOutput *sample, bool of_prompt)
{
    Change change = {choice, sample, of_prompt};
    ChoiceOutput progress = choice->output;
    Detokenizer detokenizer = choice->detokenizer;
    Pool pool = choice->pool;
    progress.grant =
        progress.grant ? progress.grant : meter_run(&choice->http_request->reservation, change_make, &change);
    if (progress.grant == RESERVE_OK)
        return change.goes_on;
    choice->output = progress;
    choice->detokenizer = detokenizer;
    choice->pool = pool;
    return false;
}

static bool choice_on_token(EngineRequest *request, const SamplerOutput *sample, bool of_prompt)
{
    Choice *choice = request->context;
    pthread_mutex_lock(choice->mutex);
    bool goes_on = choice_change(choice, sample, of_prompt);
    pthread_mutex_unlock(choice->mutex);
    if (choice->params->stream && goes_on && !of_prompt)
        request_wake(choice->http_request);
    return goes_on;
}

/* The call may end as soon as the lock is let go. */
static void choice_on_end(EngineRequest *request, FinishReason ending)
{
    Choice *choice = request->context;
    pthread_mutex_lock(choice->mutex);
    choice_change(choice, NULL, false);
    choice->output.text = choice->detokenizer.text;
    choice->output.stable_size = choice->output.text.size;
    choice->output.finished = true;
    choice->output.finish_reason = choice->output.grant != RESERVE_OK                        ? FINISH_ERROR
                                   : choice->detokenizer.hit_stop && ending == FINISH_LENGTH ? FINISH_STOP
                                                                                             : ending;
    choice->http_request->server->sequences--;
    request_wake(choice->http_request);
    pthread_mutex_unlock(choice->mutex);
}

static void choice_release(void *choice)
{
    pool_free(&((Choice *)choice)->pool);
}

/* With a seed, each prompt's first choice is what that seed gives anywhere else. Without one, no two choices share. */
static uint64_t choice_seed(const CompletionRequest *params, int64_t index)
{
    int64_t stream = params->is_seeded ? index % params->n : index;
    return stream ? random_bits(params->sampling.seed, (uint64_t)stream) : params->sampling.seed;
}

void choice_init(Choice *choice, HttpRequest *request, const CompletionRequest *params, int64_t index,
                 pthread_mutex_t *mutex)
{
    const Server *server = request->server;
    const Prompt *prompt = &params->prompts.items[index / params->n];
    Text echo = params->echo ? prompt->text : (Text){0};
    *choice = (Choice){.http_request = request,
                       .params = params,
                       .echo_size = echo.size,
                       .mutex = mutex,
                       .last_token_time = request->arrival_time};
    pool_defer(&request->pool, choice_release, choice);
    choice->engine_request = (EngineRequest){
        .prompt = prompt->tokens,
        .max_tokens = prompt->max_tokens,
        .sampling = params->sampling,
        .logprobs = params->logprobs,
        .top_logprobs = (int)params->top_logprobs,
        .prompt_logprobs = params->echo && params->logprobs,
        .on_token = choice_on_token,
        .on_finish = choice_on_end,
        .context = choice,
        .encoder_inputs = prompt->encoder_inputs,
        .cache_salt = params->cache_salt,
    };
    choice->engine_request.sampling.seed = choice_seed(params, index);
    prompt_move_to_encoder(&request->pool, &server->inference, server->generation_config, &choice->engine_request);
    meter_charge(sequence_waiting_bytes(&choice->engine_request));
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
    if (params->echo)
        prompt_add(choice, &(SamplerOutput){{prompt->tokens.ids[0], NAN}});
}

ChoiceOutput choice_snapshot(const Choice *choice)
{
    pthread_mutex_lock(choice->mutex);
    ChoiceOutput progress = choice->output;
    pthread_mutex_unlock(choice->mutex);
    return progress;
}
