/* Image classification: runs the images in batches, and prints the top labels with their softmax scores. */
#include "launch/generate/classify.h"

#include <math.h>
#include <stdlib.h>

#include "core/config/json.h"
#include "core/math/portable_math.h"
#include "launch/common/text/prompt_images.h"

/* A batch has up to this many encoder rows. Its images form one sequence, with a placeholder token for each. */
enum { CPU_BATCH_ROWS = 1024, GPU_BATCH_ROWS = 16384 };

typedef struct {
    int id;
    float logit;
} LabelLogit;

/* The highest logit comes first, and on a tie the lower id. */
static int label_logits_compare(const void *left, const void *right)
{
    const LabelLogit *a = left;
    const LabelLogit *b = right;
    if (a->logit != b->logit)
        return a->logit > b->logit ? -1 : 1;
    return a->id - b->id;
}

/* Returns a new JSON list of the `top` labels, or NULL if a logit is not finite. */
static json_t *labels_rank(Pool *pool, StringList labels, const float *logits, int64_t top)
{
    LabelLogit *ranked = POOL_NEW(pool, LabelLogit, labels.count);
    for (int i = 0; i < labels.count; i++) {
        if (!isfinite(logits[i]))
            return NULL;
        ranked[i] = (LabelLogit){i, logits[i]};
    }
    qsort(ranked, (size_t)labels.count, sizeof *ranked, label_logits_compare);

    float max_logit = ranked[0].logit;
    /* A single label competes with a logit of 0, which gives transformers' sigmoid. */
    double total = labels.count == 1 ? portable_expf(-max_logit) : 0.0;
    for (int i = 0; i < labels.count; i++)
        total += portable_expf(ranked[i].logit - max_logit);

    json_t *list = json_array();
    for (int i = 0; i < min_i64(top, labels.count); i++) {
        json_t *label = json_string_lossy(labels.items[ranked[i].id]);
        double score = portable_expf(ranked[i].logit - max_logit) / total;
        json_array_append_new(list, json_pack("{s:o,s:i,s:f}", "label", label, "id", ranked[i].id, "score", score));
    }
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

typedef struct {
    const Inference *inference;
    const GenerateSettings *settings;
    Scorer scorer;
    json_t *results; /* an entry for each image so far */
} Classification;

static bool batch_classify(Pool *pool, Classification *classification, Range batch, Error *error)
{
    const Inference *inference = classification->inference;
    const GenerateSettings *settings = classification->settings;
    Scorer *scorer = &classification->scorer;
    StringList paths = {settings->images.items + batch.first, (int)batch.count};
    Tokens placeholders = {POOL_NEW(pool, int32_t, batch.count), batch.count};
    PromptImages images = {.locations = paths, .allow_files = true};
    bool ok = prompt_add_images(pool, inference, images, &placeholders, &scorer->encoder_inputs, error);
    if (!world_all_ok(inference->session->world, ok, error))
        return false;

    scorer->num_computed_tokens = 0;
    const float *logits = scorer_logits(scorer, placeholders); /* [images, labels] */
    StringList labels = inference->model.vision->labels;
    for (int64_t i = 0; i < paths.count; i++) {
        json_t *ranked = labels_rank(pool, labels, logits + i * labels.count, settings->top);
        if (!ranked)
            return FAIL_RUN(error, "the logits of %s are not finite; try an earlier checkpoint",
                            inference->source.folder);
        if (!inference->session->json)
            labels_print(inference->session, settings->images.count > 1 ? paths.items[i] : NULL, ranked);
        json_array_append_new(classification->results,
                              json_pack("{s:o,s:o}", "image", json_string_lossy(paths.items[i]), "labels", ranked));
    }
    return true;
}

static bool options_check(const Inference *inference, const GenerateSettings *settings, Error *error)
{
    static const char *const text_options[] = {
        "--max-tokens",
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
        "--override-generation-config",
    };
    if (settings->prompt || settings->ids || settings->chat || !settings->images.count)
        return FAIL_INPUT(error, "%s classifies images; give --image, and no --prompt, --ids or --chat",
                          inference->name);
    for (int i = 0; i < COUNT_OF(text_options); i++)
        if (session_has_option(inference->session, text_options[i]))
            return FAIL_INPUT(error, "%s classifies images, and samples no tokens; drop %s", inference->name,
                              text_options[i]);
    return true;
}

bool classify(Inference *inference, const GenerateSettings *settings, Error *error)
{
    const Session *session = inference->session;
    if (!options_check(inference, settings, error))
        return false;
    int64_t image_count = settings->images.count;
    int64_t rows_per_image = inference->model.encoder.rows_per_input;
    int64_t batch_size = max_i64(1, (session->world->on_gpus ? GPU_BATCH_ROWS : CPU_BATCH_ROWS) / rows_per_image);
    batch_size = min_i64(batch_size, min_i64(image_count, SCORER_CHUNK_TOKENS));
    EngineConfig config = {
        .task = TASK_LOGITS,
        .max_model_len = batch_size,
        .max_encoder_rows = batch_size * rows_per_image,
    };
    Classification classification = {
        .inference = inference,
        .settings = settings,
        .results = json_own(session->pool, json_array()),
    };
    if (!inference_start_scorer(inference, config, &classification.scorer, error))
        return false;
    if (settings->inference.dry_run)
        return true;

    double start_time = clock_seconds();
    for (int64_t first = 0; first < image_count; first += batch_size) {
        Pool pool = {0};
        bool ok = batch_classify(&pool, &classification, range_chunk(image_count, first, batch_size), error);
        pool_free(&pool);
        if (!ok)
            return false;
    }
    double seconds = clock_seconds() - start_time;
    if (session->json)
        session_print_json(session, json_pack("{s:O,s:f}", "images", classification.results, "seconds", seconds));
    return true;
}
