#include "models/training/job.h"

#include <string.h>

#include "core/json.h"
#include "data/loading.h"
#include "data/sampler.h"
#include "models/training/job_generation.h"
#include "models/training/job_model.h"
#include "models/training/job_revisions.h"
#include "models/training/job_vision.h"
#include "models/training/provenance.h"

static Digest json_digest(Pool *pool, const json_t *value)
{
    const char *text = json_format(pool, value, JSON_COMPACT | JSON_SORT_KEYS);
    return sha256_of(text, (int64_t)strlen(text));
}

Digest job_curriculum_hash(Pool *pool, const Job *job)
{
    const Recipe *recipe = &job->recipe;
    json_t *identity =
        json_own(pool, json_pack("{s:I,s:o,s:o,s:s,s:o}", "seed", (json_int_t)recipe->seed, "stages",
                                 curriculum_write(&recipe->curriculum, recipe->data.names), "optimizer",
                                 optimizer_write(&recipe->optimizer), "tokenizer",
                                 companions_identity(&job->companions), "data", dataset_identity(&recipe->data)));
    /* Mixtures enter as the sampler counts them, so that {a: 1} and {a: 100} are the same. */
    for (int i = 0; i < recipe->curriculum.count; i++) {
        json_t *stage = json_array_get(json_object_get(identity, "stages"), (size_t)i);
        json_t *mixture = json_object_get(stage, "mixture");
        if (!json_equal(job->stage_models[i]->settings, job->model.settings))
            json_object_set_new(
                stage, "rotary",
                json_pack("[f,o]", job->stage_models[i]->rotary.theta, rotary_write(&job->stage_models[i]->rotary)));
        for (int source = 0; source < recipe->data.names.count; source++) {
            int64_t share = mixture_share(recipe->curriculum.stages[i].mixture, recipe->data.names.count, source);
            json_object_set_new(mixture, recipe->data.names.items[source], json_integer(share));
        }
    }
    return json_digest(pool, identity);
}

/* All that ranks must agree on: everything but paths, which may differ between hosts. */
static Digest job_digest(Pool *pool, const Job *job)
{
    json_t *all = json_own(pool, recipe_write(&job->recipe, job->model.settings, NULL));
    json_object_del(all, "output");
    json_object_del(all, "hardware");
    json_object_set_new(json_object_get(all, "model"), "from",
                        json_pack("[b,s?]", job->recipe.from != NULL, job->source.revision));
    json_object_set_new(all, "tokenizer", json_string(companions_identity(&job->companions)));
    json_object_set_new(all, "data", dataset_identity(&job->recipe.data));
    json_object_set_new(all, "operators", provenance_operator_versions());
    return json_digest(pool, all);
}

bool job_complete(Pool *pool, Log *log, const World *world, Job *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    job_pin_revisions(pool, log, world, job);
    bool read = job_open_model(pool, log, job, error) && job_open_tokenizer(pool, log, job, error);
    if (!world_agree(world, read, error) ||
        !dataset_load(pool, log, world, &job->companions.tokenizer, &recipe->curriculum, &recipe->data, error) ||
        !world_agree(world,
                     job_settle_labels(pool, job, error) &&
                         curriculum_resolve(pool, &recipe->curriculum, &recipe->data, error),
                     error))
        return false;
    job_end_replies_as_turns(pool, job);
    job->curriculum_hash = job_curriculum_hash(pool, job);
    Digest own = job_digest(pool, job);
    Digest first = own;
    world_broadcast(world, 0, &first, sizeof first);
    bool same = strcmp(first.hex, own.hex) == 0 || FAIL_INPUT(error,
                                                              "%s, its model or its data differs from what rank 0 "
                                                              "read; every host needs the same files and the same MINX",
                                                              job->recipe.root->origin);
    return world_agree(world, same, error);
}

bool job_load(Pool *pool, Log *log, const World *world, const char *path, Names overrides, Job *job, Error *error)
{
    *job = (Job){0};
    return world_agree(world, recipe_load(pool, path, overrides, &job->recipe, error), error) &&
           job_complete(pool, log, world, job, error);
}

bool job_outline(Pool *pool, Log *log, const World *world, Job *job, Error *error)
{
    job->is_outline = true;
    job_pin_revisions(pool, log, world, job);
    return world_agree(world, job_open_model(pool, log, job, error), error);
}
