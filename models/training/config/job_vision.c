/* The parts of a job that only vision models have. */
#include "models/training/config/job_vision.h"

#include <string.h>

#include "data/chat/image_chat.h"
#include "data/sources/labels.h"
#include "models/families/configs/vit_config.h"
#include "models/families/registry.h"
#include "models/training/config/job_model.h"
#include "models/weights/assets/processor_config.h"
#include "models/weights/sources/adapter.h"

enum { MAX_BATCH_ROWS = 1 << 30, CLASSIFIER_PARAMETERS = 2 };

bool stage_fit_images(const Vision *vision, CurriculumStage *stage, Error *error)
{
    long long rows = vision_rows(vision);
    if (vision_is_classifier(vision) && stage->sequence_length != 1)
        return FAIL_NODE(node_get(stage->node, "sequence_length"), error,
                         "has no meaning for a classifier, whose sequence is one image; remove it");
    if (stage->encoder_length && stage->encoder_length < rows)
        return FAIL_NODE(node_get(stage->node, "encoder_length"), error, "must be at least the %lld rows of one image",
                         rows);
    int64_t images = max_i64(1, stage->sequence_length / vision->spliced_rows.count);
    if (stage->encoder_length)
        images = min_i64(images, stage->encoder_length / rows);
    stage->encoder_length = images * rows;
    return stage->batch_size * stage->encoder_length <= MAX_BATCH_ROWS ||
           FAIL_NODE(stage->node, error, "has more than 2^30 rows of images in a batch; lower batch_size");
}

/* A plain folder only has to be found. A container, a checkpoint or a run is opened, to get at its files' digests. */
static bool tokenizer_source_open(Pool *pool, Log *log, const char *base, const char *name, ModelSource *source,
                                  Error *error)
{
    return source_locate(pool, log, base, name, source, error) &&
           (!source_has_digests(source) || source_open(pool, log, base, name, NULL, source, error));
}

bool job_open_processor(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    ModelAssets *assets = &job->assets;
    const Node *given = node_get(recipe->root, "tokenizer");
    bool has_tokenizer_source = job->model.vision && given && strcmp(given->text, TOKENIZER_BYTES) != 0;
    ModelSource tokenizer_source;
    if (has_tokenizer_source &&
        !tokenizer_source_open(pool, log, given->folder, recipe->tokenizer, &tokenizer_source, error)) {
        node_prefix_path(given, error);
        return false;
    }
    if (has_tokenizer_source)
        recipe->tokenizer = source_pinned_name(pool, &tokenizer_source);
    if (!processor_config_load(pool, log, &job->model, has_tokenizer_source ? &tokenizer_source : NULL,
                               recipe->from ? &job->source : NULL, assets, error))
        return false;
    const Vision *vision = assets->vision;
    recipe->data.vision = vision;
    if (!vision || vision_is_classifier(vision) ||
        image_chat_open(pool, vision, &assets->tokenizer, &(ImageChat){0}, error))
        return true;
    recipe_locate_error(recipe, "tokenizer", error);
    return false;
}

static bool labels_take_from_data(Pool *pool, TrainJob *job, StringList labels, Error *error)
{
    Recipe *recipe = &job->recipe;
    const Node *count = node_get(recipe->config, "num_labels");
    if (labels.count < 2)
        return FAIL_NODE(recipe->data.node, error,
                         "has only the label '%s', and a classifier needs two or more; put each class's images in a "
                         "folder of its own",
                         labels.items[0]);
    if (labels.count > MAX_LABELS)
        return FAIL_NODE(recipe->data.node, error, "has %d labels, and the limit is %d", labels.count, MAX_LABELS);
    if (count && labels.count != job->model.vocab_size)
        return FAIL_NODE(count, error, "is %s, but the data has %d labels; remove it", count->text, labels.count);
    json_t *config = json_own(pool, json_copy(job->model.config));
    json_object_set_new(config, "id2label", labels_write(labels));
    ASSERT(!dataset_assign_label_ids(&recipe->data, labels, false));
    return job_build_model(pool, job, json_to_node(pool, config, recipe->model_node), error);
}

bool job_resolve_labels(Pool *pool, TrainJob *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    if (!vision_is_classifier(job->model.vision))
        return true;
    const Node *id2label = node_get(recipe->config, "id2label");
    bool accepts_numeric_labels = id2label || node_get(recipe->config, "num_labels");
    const char *unknown_label =
        dataset_assign_label_ids(&recipe->data, job->model.vision->labels, accepts_numeric_labels);
    if (unknown_label && id2label)
        return FAIL_NODE(id2label, error,
                         "lacks the data's label '%s'; add it, or set id2label to null to take the data's",
                         unknown_label);
    if (!unknown_label && job->model.vocab_size < 2)
        return FAIL_NODE(recipe->model_node, error,
                         "has one label, whose cross-entropy is always 0; a classifier needs two or more");
    return !unknown_label || labels_take_from_data(pool, job, dataset_labels(pool, &recipe->data), error);
}

Model job_pretrained_part(Pool *pool, const TrainJob *job)
{
    Model part = job->source.lora ? job->model : model_without_adapter(&job->model);
    /* A new adapter's tokens start from the source's rows, and come right after its parameters. */
    if (job->model.lora && !job->source.lora)
        part.parameter_count += part.lora->tokens.count;
    Model pretrained;
    if (!job->recipe.from || !vision_is_classifier(part.vision) ||
        !model_from_config(pool, job->source.config, &pretrained, &(Error){0}))
        return part;
    /* The head's weight and bias are the model's last parameters. */
    if (!json_equal(json_object_get(pretrained.settings, "id2label"), json_object_get(part.settings, "id2label")))
        part.parameter_count -= CLASSIFIER_PARAMETERS;
    return part;
}
