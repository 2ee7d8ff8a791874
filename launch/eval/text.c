#include <math.h>

#include "core/json.h"
#include "core/number.h"
#include "core/text.h"
#include "launch/common/prompt.h"
#include "launch/eval/eval.h"

enum { USUAL_LENGTH = 2048 };

static bool text_prepare(const Inference *inference, const EvalSettings *settings, Tokens *tokens, int64_t *length,
                         Error *error)
{
    const Session *session = inference->session;
    int64_t trained = inference_trained_length(inference);
    Text text;
    *length = settings->length ? settings->length
              : trained        ? trained
                               : min_i64(USUAL_LENGTH, inference->model.context_length);
    if (prompt_is_encoded(inference))
        return FAIL_INPUT(error,
                          "%s answers prompts and gives no loss to a text alone; use --inputs, or hold pairs out in a "
                          "recipe's validation",
                          inference->name);
    if (!inference_check_length(inference, "--length", *length, error) ||
        !text_read(session->pool, settings->text, session->world->memory / 16, &text, error) ||
        !prompt_of_text(session->pool, inference, text, true, tokens, error))
        return false;
    *length = min_i64(*length, tokens->count - 1);
    return tokens->count >= 2 || FAIL_INPUT(error, "%s holds no token to predict; give a longer text", settings->text);
}

static void losses_add(void *left, const void *right, int64_t bytes)
{
    *(__int128 *)left += *(const __int128 *)right;
}

/* Windows do not overlap, and the copies of the model take them in turn. The sum is of integers, so it has no order. */
static double windows_score(Inference *inference, Tokens tokens, int64_t length, bool *finite)
{
    const Session *session = inference->session;
    Axis copies = inference->place.mesh.data;
    __int128 sum = 0;
    for (int64_t first = copies.index * length; first < tokens.count - 1; first += copies.size * length) {
        Range window = range_piece(tokens.count - 1, first, length);
        *finite &= decoder_score(&inference->decoder, (Tokens){tokens.ids + first, window.count}, &sum);
        log_progress(session->log, false, "%s of %s tokens", number_as_count(range_end(window)).text,
                     number_as_count(tokens.count - 1).text);
    }
    world_combine(session->world, &sum, sizeof sum, losses_add);
    *finite = world_min(session->world, *finite);
    return (double)sum * GRADIENT_STEP / (double)(tokens.count - 1);
}

bool text_evaluate(const Session *session, const EvalSettings *settings, Error *error)
{
    Inference *inference = POOL_NEW(session->pool, Inference, 1);
    Tokens tokens = {0};
    int64_t length = 0;
    if (!inference_open(session, &settings->inference, true, inference, error) ||
        !world_agree(session->world, text_prepare(inference, settings, &tokens, &length, error), error) ||
        !inference_load(inference, (DecoderPlan){length, YIELD_LOSS}, error))
        return false;
    if (settings->inference.dry_run)
        return true;
    bool finite = true;
    double loss = windows_score(inference, tokens, length, &finite);
    if (!finite)
        return FAIL_RUN(error, "the loss of %s is not finite", inference->source.folder);
    log_progress(session->log, true, "%s tokens in windows of %lld", number_as_count(tokens.count - 1).text,
                 (long long)length);
    if (session->json)
        session_print_json(session, json_pack("{s:f,s:o,s:I,s:I}", "loss", loss, "perplexity", json_measured(exp(loss)),
                                              "tokens", (json_int_t)tokens.count - 1, "length", (json_int_t)length));
    else
        session_print(session, "loss %.4f, perplexity %.2f\n", loss, exp(loss));
    return true;
}
