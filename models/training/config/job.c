/* Resolves a recipe into a job, in order: hub revisions, model, tokenizer, data, labels and the curriculum's steps. */
#include "models/training/config/job.h"

#include <string.h>

#include "core/config/json.h"
#include "data/batch_sampler.h"
#include "data/sources/load.h"
#include "models/training/checkpoint/start_point.h"
#include "models/training/config/job_base.h"
#include "models/training/config/job_generation.h"
#include "models/training/config/job_model.h"
#include "models/training/config/job_revisions.h"
#include "models/training/config/job_tokens.h"
#include "models/training/config/job_vision.h"
#include "models/training/early_stopping.h"
#include "models/weights/checkpoint/provenance.h"

static Digest json_digest(Pool *pool, const json_t *value)
{
    const char *text = json_format(pool, value, JSON_COMPACT | JSON_SORT_KEYS);
    return sha256_of(text, (int64_t)strlen(text));
}

static json_t *stages_identity(const TrainJob *job)
{
    const Recipe *recipe = &job->recipe;
    StringList sources = recipe->data.names;
    json_t *stages = curriculum_write(&recipe->curriculum, sources);
    for (int i = 0; i < recipe->curriculum.count; i++) {
        json_t *stage = json_array_get(stages, (size_t)i);
        objective_json_drop_command(json_object_get(stage, "objective"));
        const Model *model = job->stage_models[i];
        if (!json_equal(model->settings, job->model.settings))
            json_object_set_new(stage, "rotary",
                                json_pack("[f,o]", model->rope.theta, rope_config_write(&model->rope)));
        /* A mixture enters as the sampler normalises it, so that {a: 1} and {a: 100} are the same. */
        json_t *mixture = json_object_get(stage, "mixture");
        for (int source = 0; source < sources.count; source++) {
            int64_t share = mixture_share(recipe->curriculum.stages[i].mixture, sources.count, source);
            json_object_set_new(mixture, sources.items[source], json_integer(share));
        }
    }
    return stages;
}

Digest job_curriculum_hash(Pool *pool, const TrainJob *job)
{
    const Recipe *recipe = &job->recipe;
    json_t *identity = json_pack("{s:I,s:o,s:o,s:s,s:o}", "seed", (json_int_t)recipe->seed, "stages",
                                 stages_identity(job), "optimizer", optimizer_write(&recipe->optimizer), "tokenizer",
                                 model_assets_tokenizer_id(&job->assets), "data", dataset_identity(&recipe->data));
    return json_digest(pool, json_own(pool, identity));
}

/* Returns a digest of all that the ranks must agree on: everything but paths, which may differ between hosts. */
static Digest job_digest(Pool *pool, const TrainJob *job)
{
    json_t *all = json_own(pool, recipe_write(&job->recipe, job->model.settings, NULL));
    json_object_del(all, "output");
    json_object_del(all, "hardware");
    json_object_del(json_object_get(all, "model"), "base");
    size_t index = 0;
    json_t *stage = NULL;
    json_array_foreach (json_object_get(all, "curriculum"), index, stage)
        objective_json_drop_command(json_object_get(stage, "objective"));
    json_object_set_new(json_object_get(all, "model"), "from",
                        json_pack("[b,s?]", job->recipe.from != NULL, job->source.revision));
    json_object_set_new(all, "tokenizer", json_string(model_assets_tokenizer_id(&job->assets)));
    json_object_set_new(all, "data", dataset_identity(&job->recipe.data));
    json_object_set_new(all, "operators", provenance_operator_versions());
    return json_digest(pool, all);
}

static bool ranks_agree_check(Pool *pool, const World *world, const TrainJob *job, Error *error)
{
    Digest own = job_digest(pool, job);
    Digest of_rank_0 = own;
    world_broadcast(world, 0, &of_rank_0, sizeof of_rank_0);
    bool ok = true;
    if (strcmp(own.hex, of_rank_0.hex) != 0)
        ok = FAIL_INPUT(error,
                        "%s, its model or its data differs from what rank 0 read; every host needs the same files and "
                        "the same MINX",
                        job->recipe.root->origin);
    return world_all_ok(world, ok, error);
}

/* Returns what the job's data will be compared with: that of the checkpoint that it goes on from, or else of a lock. */
static const json_t *recorded_data_find(Pool *pool, const TrainJob *job)
{
    TrainCheckpoint checkpoint;
    if (start_point_peek(pool, &job->recipe, &checkpoint))
        return json_own(pool, json_from_node(checkpoint.data));
    return job->locked_data;
}

static bool eval_prompts_resolve(Pool *pool, TrainJob *job, Error *error)
{
    const Recipe *recipe = &job->recipe;
    EvalPromptSettings settings = {
        .model = &job->model,
        .tokenizer = job->model_only ? NULL : &job->assets.tokenizer,
        .trains_on_chats = dataset_has_chats(&recipe->data),
        .max_tokens = recipe->validation.max_tokens,
    };
    return eval_prompts_encode(pool, recipe->validation.prompts, settings, &job->eval_prompts, error);
}

bool job_resolve(Pool *pool, Log *log, const World *world, TrainJob *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    if (!world_all_ok(world, job->is_dry_run || recipe_check_base(recipe, error), error))
        return false;
    job_pin_revisions(pool, log, world, job);
    bool opened = job_open_model(pool, log, job, error) && job_open_tokenizer(pool, log, job, error);
    if (!world_all_ok(world, opened, error))
        return false;
    if (world->rank == 0 && !recipe->data.recorded)
        recipe->data.recorded = recorded_data_find(pool, job);
    if (!dataset_load(pool, log, world, &job->assets.tokenizer, &recipe->curriculum, &recipe->data, error))
        return false;
    bool resolved =
        job_resolve_labels(pool, job, error) && curriculum_resolve(pool, &recipe->curriculum, &recipe->data, error);
    if (!world_all_ok(world, resolved && eval_prompts_resolve(pool, job, error), error))
        return false;
    if (!early_stopping_check(recipe, error))
        return false;
    job_add_chat_eos_tokens(pool, job);
    job->curriculum_hash = job_curriculum_hash(pool, job);
    return ranks_agree_check(pool, world, job, error);
}

bool job_load(Pool *pool, Log *log, const World *world, const char *path, StringList overrides, TrainJob *job,
              Error *error)
{
    *job = (TrainJob){0};
    return world_all_ok(world, recipe_load(pool, path, overrides, &job->recipe, error), error) &&
           job_resolve(pool, log, world, job, error);
}

bool job_resolve_model_only(Pool *pool, Log *log, const World *world, TrainJob *job, Error *error)
{
    job->model_only = true;
    job_pin_revisions(pool, log, world, job);
    bool opened = job_open_model(pool, log, job, error) && job_assume_added_tokens(pool, job, error);
    return world_all_ok(world, opened && eval_prompts_resolve(pool, job, error), error);
}
