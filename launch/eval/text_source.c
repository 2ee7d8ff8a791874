/* Builds the `data` section of a recipe from --text and --set, and tokenizes it. */
#include "launch/eval/text_source.h"

#include <fnmatch.h>
#include <string.h>

#include "core/config/json.h"
#include "data/sources/drop_limits.h"
#include "data/sources/load.h"
#include "launch/common/text/prompt.h"
#include "models/training/config/recipe.h"

enum { DEFAULT_LENGTH = 2048 };

/* Whether an override KEY=VALUE sets one of `keys`, which are joined by bars, or something within one. */
static bool key_is(const char *override, const char *keys)
{
    Pool pool = {0};
    bool matches = fnmatch(pool_format(&pool, "@(%s)?([.=]*)", keys), override, FNM_EXTMATCH) == 0;
    pool_free(&pool);
    return matches;
}

/* Documents are packed as they were in training, if the model is a checkpoint that says how. */
static bool settings_read(const Inference *inference, const EvalSettings *settings, Dataset *dataset, Error *error)
{
    Pool *pool = inference->session->pool;
    const Node origin = {.origin = "--text", .folder = ""};
    const Node *packing = node_get(node_get(inference->source.checkpoint.manifest, "data"), "packing");
    json_t *section = json_own(pool, json_pack("{s:s*,s:{}}", "packing", packing ? packing->text : NULL, "sources"));
    Node *root = json_to_node(pool, section, &origin);
    Node *source = node_create(pool, NODE_MAP, &origin);
    Node *path = node_create(pool, NODE_SCALAR, &origin);
    path->text = settings->text;
    node_append(pool, source, "path", path);
    for (int i = 0; i < settings->overrides.count; i++) {
        const char *override = settings->overrides.items[i];
        /* Error messages that are meant for a recipe advise data.chat_template, so that spelling works too. */
        if (key_is(override, "data.packing|data.chat_template"))
            override += strlen("data.");
        if (key_is(override, "path|validation"))
            return FAIL_INPUT(error, "--set %s has no meaning here, where all of --text is evaluated", override);
        if (!recipe_override(pool, key_is(override, "packing|chat_template") ? root : source, override, error))
            return false;
    }
    /* Without a parent, the source's keys have no prefix in messages, just as the user wrote them. */
    node_append(pool, node_find(root, "sources"), "source", source);
    source->parent = NULL;
    if (!dataset_read(pool, root, dataset, error))
        return false;
    dataset->sources->name = settings->text;
    dataset->names.items[0] = settings->text;
    return true;
}

/* The loader takes its lengths from a curriculum, so this makes up a stage for it. */
static bool curriculum_stage_create(const Inference *inference, const EvalSettings *settings, CurriculumStage *stage,
                                    Error *error)
{
    const Vision *vision = inference->assets.vision;
    int64_t trained = inference_trained_length(inference);
    int64_t default_length = trained ? trained : min_i64(DEFAULT_LENGTH, inference->model.context_length);
    *stage =
        (CurriculumStage){.sequence_length = settings->length ? settings->length : default_length, .batch_size = 1};
    if (vision)
        stage->encoder_length = vision_rows(vision) * max_i64(1, stage->sequence_length / vision->spliced_rows.count);
    else if (prompt_goes_to_encoder(inference))
        stage->encoder_length = stage->sequence_length;
    return inference_check_length(inference, "--length", stage->sequence_length, error);
}

static bool dataset_tokenize(Inference *inference, const Curriculum *curriculum, Dataset *dataset, Error *error)
{
    const Session *session = inference->session;
    World tokenizing = session_host_world(session);
    if (!dataset_load(session->pool, session->log, &tokenizing, &inference->assets.tokenizer, curriculum, dataset,
                      error))
        return false;
    if (drop_limits_check(session->log, dataset, curriculum, NULL, error))
        return true;
    error_append(error, "; here --length is the sequence_length, and --set gives the other keys");
    return false;
}

/* Makes all tokens the validation split. The EOS token after a single plain text is left out, so that its perplexity
 * can be compared with that of other programs. */
static bool tokens_hold_out(const Inference *inference, const EvalSettings *settings, DataSource *source,
                            CurriculumStage *stage, Error *error)
{
    Corpus *corpus = &source->validation;
    bool is_stream = !source->train.records.count;
    bool is_single_text = is_stream && source->file_count == 1 && !source->has_records;
    *corpus = source->train;
    if (is_single_text)
        corpus->token_count--;
    if (!is_single_text && inference->assets.tokenizer.eos_token_id < 0)
        return FAIL_INPUT(error, "the tokenizer of %s has no token to end a record with; give one plain text",
                          inference->name);
    if (is_stream)
        stage->sequence_length = min_i64(stage->sequence_length, corpus->token_count - 1);
    return corpus->token_count >= 2 ||
           FAIL_INPUT(error, "%s holds no token to predict; give a longer text", settings->text);
}

bool text_source_load(Inference *inference, const EvalSettings *settings, Dataset *dataset, BatchShape *shape,
                      Error *error)
{
    const Session *session = inference->session;
    CurriculumStage stage;
    bool ok = curriculum_stage_create(inference, settings, &stage, error) &&
              settings_read(inference, settings, dataset, error) &&
              dataset_load_template(session->pool, dataset, &inference->assets.tokenizer, error);
    if (!world_all_ok(session->world, ok, error))
        return false;
    dataset->encoder = inference->model.encoder;
    dataset->vision = inference->assets.vision;
    dataset->is_for_evaluation = true;
    if (!dataset_tokenize(inference, &(Curriculum){&stage, 1}, dataset, error) ||
        !tokens_hold_out(inference, settings, dataset->sources, &stage, error))
        return false;
    *shape = stage_batch_shape(&stage, dataset);
    return dataset_validation_rows(dataset, *shape) > 0 ||
           FAIL_INPUT(error, "every record of %s is too long; raise --length", settings->text);
}
