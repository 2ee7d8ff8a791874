#include "launch/generate/classify.h"

#include <math.h>
#include <stdlib.h>

#include "core/config/json.h"
#include "core/math/portable_math.h"
#include "launch/common/text/prompt_images.h"

/* The encoder's rows in one pass. The images of a pass are one sequence, with a token for each. */
enum { CPU_PASS_ROWS = 1024, GPU_PASS_ROWS = 16384 };

typedef struct {
    int id;
    float logit;
} Guess;

static int guesses_compare(const void *left, const void *right)
{
    const Guess *a = left;
    const Guess *b = right;
    return a->logit != b->logit ? (a->logit < b->logit) - (a->logit > b->logit) : a->id - b->id;
}

/* A new list, or NULL if a logit is not finite. */
static json_t *labels_rank(Pool *pool, StringList labels, const float *logits, int64_t top)
{
    Guess *guesses = POOL_NEW(pool, Guess, labels.count);
    for (int i = 0; i < labels.count; i++) {
        guesses[i] = (Guess){i, logits[i]};
        if (!isfinite(logits[i]))
            return NULL;
    }
    qsort(guesses, (size_t)labels.count, sizeof *guesses, guesses_compare);
    /* A single label competes with a logit of 0, which gives transformers' sigmoid. */
    double total = labels.count == 1 ? portable_expf(-guesses[0].logit) : 0.0;
    for (int i = 0; i < labels.count; i++)
        total += portable_expf(guesses[i].logit - guesses[0].logit);
    json_t *list = json_array();
    for (const Guess *guess = guesses; guess < guesses + min_i64(top, labels.count); guess++)
        json_array_append_new(list,
                              json_pack("{s:o,s:i,s:f}", "label", json_string_lossy(labels.items[guess->id]), "id",
                                        guess->id, "score", portable_expf(guess->logit - guesses[0].logit) / total));
    return list;
}

static void labels_print(const Session *session, const char *heading, const json_t *labels)
{
    if (heading)
        session_print(session, "%s\n", heading);
    for (size_t i = 0; i < json_array_size(labels); i++) {
        const json_t *label = json_array_get(labels, i);
        session_print(session, "%s%.4f  %s\n", heading ? "  " : "", json_real_value(json_object_get(label, "score")),
                      json_string_value(json_object_get(label, "label")));
    }
}

static bool images_classify(Pool *pool, Inference *inference, const GenerateSettings *settings, Range some,
                            json_t *results, Error *error)
{
    const Session *session = inference->session;
    StringList labels = inference->model.vision->labels;
    StringList paths = {settings->images.items + some.first, (int)some.count};
    Tokens tokens = {POOL_NEW(pool, int32_t, some.count), some.count};
    Scorer *decoder = &inference->scorer;
    if (!world_all_ok(
            session->world,
            prompt_add_images(pool, inference, (PromptImages){paths, true}, &tokens, &decoder->encoder_inputs, error),
            error))
        return false;
    decoder->num_computed_tokens = 0;
    const float *logits = scorer_logits(decoder, tokens);
    for (int i = 0; i < paths.count; i++, logits += labels.count) {
        json_t *ranked = labels_rank(pool, labels, logits, settings->top);
        if (!ranked)
            return FAIL_RUN(error, "the logits of %s are not finite; try an earlier checkpoint",
                            inference->source.folder);
        if (!session->json)
            labels_print(session, settings->images.count > 1 ? paths.items[i] : NULL, ranked);
        json_array_append_new(results,
                              json_pack("{s:o,s:o}", "image", json_string_lossy(paths.items[i]), "labels", ranked));
    }
    return true;
}

static bool options_check(const Inference *inference, Error *error)
{
    static const char *const for_text[] = {"--max-tokens",
                                           "--temperature",
                                           "--temp",
                                           "--min-p",
                                           "--top-k",
                                           "--top-p",
                                           "--repeat-penalty",
                                           "--presence-penalty",
                                           "--frequency-penalty",
                                           "--logit-bias",
                                           "--seed",
                                           "--ignore-eos",
                                           "--override-generation-config"};
    for (int i = 0; i < COUNT_OF(for_text); i++)
        if (session_has_option(inference->session, for_text[i]))
            return FAIL_INPUT(error, "%s classifies images, and draws no tokens; drop %s", inference->name,
                              for_text[i]);
    return true;
}

bool classify(Inference *inference, const GenerateSettings *settings, Error *error)
{
    const Session *session = inference->session;
    int64_t count = settings->images.count;
    if (settings->prompt || settings->ids || settings->chat || !count)
        return FAIL_INPUT(error, "%s classifies images; give --image, and no --prompt, --ids or --chat",
                          inference->name);
    if (!options_check(inference, error))
        return false;
    int64_t rows = inference->model.encoder.rows_per_input;
    int64_t together = max_i64(1, (session->world->on_gpus ? GPU_PASS_ROWS : CPU_PASS_ROWS) / rows);
    together = min_i64(together, min_i64(count, SCORER_CHUNK_TOKENS));
    json_t *results = json_own(session->pool, json_array());
    bool ok = inference_load(inference, (DecoderPlan){together, YIELD_ALL_LOGITS, together * rows}, error);
    if (settings->inference.dry_run)
        return ok;
    double began = clock_seconds();
    for (int64_t first = 0; ok && first < count; first += together) {
        Pool pool = {0};
        ok = images_classify(&pool, inference, settings, range_chunk(count, first, together), results, error);
        pool_free(&pool);
    }
    if (ok && session->json)
        session_print_json(session, json_pack("{s:O,s:f}", "images", results, "seconds", clock_seconds() - began));
    return ok;
}
