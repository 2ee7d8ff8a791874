#include "launch/serve/choice.h"

#include <math.h>

#include "core/random.h"
#include "launch/common/transcript.h"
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

/* Cuts the text before the earliest stop that ends beyond its first `searched` bytes, if there is one. */
static bool text_cut_at_stop(Choice *choice, int64_t searched)
{
    const Ask *ask = choice->ask;
    Text *text = &choice->progress.text;
    int64_t size = text->size;
    for (int64_t i = 0; i < ask->stop_count && size > searched; i++) {
        Text stop = ask->stops[i];
        int64_t first = max_i64(choice->echo_size, searched - stop.size + 1);
        const char *found = memmem(text->bytes + first, (size_t)(size - first), stop.bytes, (size_t)stop.size);
        text->size = found ? min_i64(text->size, found - text->bytes) : text->size;
    }
    return text->size < size;
}

/* Gives whether a stop has cut the text. */
static bool text_extend(Choice *choice, Text piece)
{
    int64_t searched = choice->progress.text.size;
    transcript_add(&choice->pool, &choice->progress.text, piece);
    bool cut = text_cut_at_stop(choice, searched);
    if (cut)
        speller_finish(&choice->pool, &choice->speller); /* what it holds lies behind the stop */
    return cut;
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
    if (!choice->ask->ignore_eos && companions_end_on(&server->inference.companions, id))
        return false;
    return !text_extend(choice, speller_add(&choice->pool, &choice->speller, id));
}

static bool choice_on_token(Request *request, const Sample *sample, bool of_prompt)
{
    Choice *choice = request->context;
    pthread_mutex_lock(choice->mutex);
    if (of_prompt)
        prompt_add(choice, sample);
    bool goes_on = of_prompt || reply_add(choice, sample);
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
    bool cut = text_extend(choice, speller_finish(&choice->pool, &choice->speller));
    choice->progress.ended = true;
    choice->progress.ending = cut && ending == ENDING_LENGTH ? ENDING_STOPPED : ending;
    choice->call->server->sequences--;
    call_wake(choice->call);
    pthread_mutex_unlock(choice->mutex);
}

static void choice_release(void *choice)
{
    pool_free(&((Choice *)choice)->pool);
}

void choice_prepare(Choice *choice, Call *call, const Ask *ask, int64_t index, pthread_mutex_t *mutex)
{
    const Prompt *prompt = &ask->prompts.items[index / ask->n];
    *choice = (Choice){call,
                       ask,
                       {prompt->tokens, ask->max_tokens, ask->sampling, ask->logprobs, (int)ask->top_logprobs,
                        ask->echo && ask->logprobs, choice_on_token, choice_on_end, choice},
                       ask->echo ? prompt->text.size : 0,
                       mutex,
                       .speller = prompt_speller(&call->server->inference),
                       .last_token_at = call->arrived};
    pool_defer(&call->pool, choice_release, choice);
    choice->request.exhibits = prompt->exhibits;
    prompt_route(&call->pool, &call->server->inference, &choice->request);
    /* A prompt's first choice is what the seed gives anywhere else. */
    if (index % ask->n)
        choice->request.sampling.seed = random_bits(ask->sampling.seed, (uint64_t)(index % ask->n));
    if (ask->echo) {
        transcript_add(&choice->pool, &choice->progress.text, prompt->text);
        prompt_add(choice, &(Sample){{prompt->tokens.ids[0], NAN}});
    }
}

Progress choice_progress(const Choice *choice)
{
    pthread_mutex_lock(choice->mutex);
    Progress progress = choice->progress;
    pthread_mutex_unlock(choice->mutex);
    return progress;
}

Text choice_certain_text(const Choice *choice, const Progress *progress)
{
    const Ask *ask = choice->ask;
    Text text = progress->text;
    int64_t held = 0;
    for (int64_t i = 0; !progress->ended && i < ask->stop_count; i++)
        for (int64_t size = min_i64(ask->stops[i].size - 1, text.size - choice->echo_size); size > held; size--)
            if (memcmp(text.bytes + text.size - size, ask->stops[i].bytes, (size_t)size) == 0)
                held = size;
    return (Text){text.bytes, text.size - held};
}
