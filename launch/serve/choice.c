#include "launch/serve/choice.h"

#include <math.h>

#include "core/meter.h"
#include "core/random.h"
#include "launch/serve/server.h"

static void sample_log(Choice *choice, const Sample *sample, int64_t offset)
{
    Progress *progress = &choice->progress;
    if (choice->ask->logprobs)
        POOL_APPEND(&choice->pool, progress->logged, progress->logged_count, ((Logged){*sample, offset}));
}

/* Decoding drops the space that encoding put before a text. */
static void prompt_add(Choice *choice, const Sample *sample)
{
    const Tokenizer *tokenizer = server_tokenizer(choice->call->server);
    int32_t id = sample->token.id;
    sample_log(choice, sample, min_i64(choice->prompt_offset, choice->echo_size));
    choice->prompt_offset += choice->prompt_offset ? tokenizer_spell(tokenizer, id).size
                                                   : tokenizer_decode(&choice->pool, tokenizer, (Tokens){&id, 1}).size;
}

/* Gives whether the reply goes on. */
static bool reply_add(Choice *choice, const Sample *sample)
{
    Server *server = choice->call->server;
    Progress *progress = &choice->progress;
    int32_t id = sample->token.id;
    int64_t offset = progress->text.size;
    double now = clock_seconds();
    histogram_add(progress->reply.count ? &server->metrics.between_tokens : &server->metrics.first_token,
                  now - choice->last_token_at);
    choice->last_token_at = now;
    POOL_APPEND(&choice->pool, progress->reply.ids, progress->reply.count, id);
    sample_log(choice, sample, offset);
    bool goes_on = detokenizer_add(&choice->detokenizer, id);
    progress->text = choice->detokenizer.text;
    progress->certain_size = detokenizer_certain_size(&choice->detokenizer);
    return goes_on;
}

/* A change to a choice that may allocate. */
typedef struct {
    Choice *choice;
    const Sample *sample; /* NULL at its end */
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
static bool choice_change(Choice *choice, const Sample *sample, bool of_prompt)
{
    Change change = {choice, sample, of_prompt};
    Progress progress = choice->progress;
    Detokenizer detokenizer = choice->detokenizer;
    Pool pool = choice->pool;
    progress.grant = progress.grant ? progress.grant : meter_run(&choice->call->reservation, change_make, &change);
    if (progress.grant == GRANT_GIVEN)
        return change.goes_on;
    choice->progress = progress;
    choice->detokenizer = detokenizer;
    choice->pool = pool;
    return false;
}

static bool choice_on_token(Request *request, const Sample *sample, bool of_prompt)
{
    Choice *choice = request->context;
    pthread_mutex_lock(choice->mutex);
    bool goes_on = choice_change(choice, sample, of_prompt);
    pthread_mutex_unlock(choice->mutex);
    if (choice->ask->stream && goes_on && !of_prompt)
        call_wake(choice->call);
    return goes_on;
}

/* The call may end as soon as the lock is let go. */
static void choice_on_end(Request *request, Ending ending)
{
    Choice *choice = request->context;
    pthread_mutex_lock(choice->mutex);
    choice_change(choice, NULL, false);
    choice->progress.text = choice->detokenizer.text;
    choice->progress.certain_size = choice->progress.text.size;
    choice->progress.ended = true;
    choice->progress.ending = choice->progress.grant != GRANT_GIVEN                   ? ENDING_FAILED
                              : choice->detokenizer.is_cut && ending == ENDING_LENGTH ? ENDING_STOPPED
                                                                                      : ending;
    choice->call->server->sequences--;
    call_wake(choice->call);
    pthread_mutex_unlock(choice->mutex);
}

static void choice_release(void *choice)
{
    pool_free(&((Choice *)choice)->pool);
}

/* With a seed, each prompt's first choice is what that seed gives anywhere else. Without one, no two choices share. */
static uint64_t choice_seed(const Ask *ask, int64_t index)
{
    int64_t stream = ask->is_seeded ? index % ask->n : index;
    return stream ? random_bits(ask->sampling.seed, (uint64_t)stream) : ask->sampling.seed;
}

void choice_prepare(Choice *choice, Call *call, const Ask *ask, int64_t index, pthread_mutex_t *mutex)
{
    const Server *server = call->server;
    const Prompt *prompt = &ask->prompts.items[index / ask->n];
    Text echo = ask->echo ? prompt->text : (Text){0};
    *choice =
        (Choice){.call = call, .ask = ask, .echo_size = echo.size, .mutex = mutex, .last_token_at = call->arrived};
    pool_defer(&call->pool, choice_release, choice);
    choice->request = (Request){
        .prompt = prompt->tokens,
        .max_tokens = prompt->max_tokens,
        .sampling = ask->sampling,
        .wants_logprobs = ask->logprobs,
        .top_logprobs = (int)ask->top_logprobs,
        .scores_prompt = ask->echo && ask->logprobs,
        .on_token = choice_on_token,
        .on_end = choice_on_end,
        .context = choice,
        .exhibits = prompt->exhibits,
        .cache_salt = ask->cache_salt,
    };
    choice->request.sampling.seed = choice_seed(ask, index);
    prompt_route(&call->pool, &server->inference, server->config, &choice->request);
    meter_charge(sequence_waiting_bytes(&choice->request));
    DetokenizerSettings settings = {
        .tokenizer = server_tokenizer(server),
        .config = server->config,
        .stands_alone = ask->opens_turn || prompt_is_encoded(&server->inference),
        .ignore_eos = ask->ignore_eos,
        .stops = ask->stops,
        .stop_count = ask->stop_count,
    };
    choice->detokenizer = detokenizer_create(&choice->pool, settings, choice->request.prompt, echo);
    choice->progress.text = choice->detokenizer.text;
    if (ask->echo)
        prompt_add(choice, &(Sample){{prompt->tokens.ids[0], NAN}});
}

Progress choice_progress(const Choice *choice)
{
    pthread_mutex_lock(choice->mutex);
    Progress progress = choice->progress;
    pthread_mutex_unlock(choice->mutex);
    return progress;
}
