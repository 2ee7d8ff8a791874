#include "models/training/config/job_revisions.h"

#include <string.h>

#include "models/weights/checkpoint/run_folder.h"
#include "models/weights/hub/hub.h"

/* NULL if the manifest is not sound, which the start reports. */
static const Node *recipe_in(Pool *pool, const char *folder)
{
    Checkpoint checkpoint;
    bool is_sound =
        checkpoint_open(pool, folder, &checkpoint, &(Error){0}) && checkpoint_verify_manifest(&checkpoint, &(Error){0});
    return is_sound ? node_get(checkpoint.manifest, "recipe") : NULL;
}

/* The recipe in the run's newest sound checkpoint, or else in the one that it forks; or NULL. */
static const Node *recipe_recall(Pool *pool, const Recipe *recipe)
{
    CheckpointList own;
    const Node *found = NULL;
    for (int i = run_list_checkpoints(pool, recipe->output, &own, &(Error){0}) ? own.count : 0; !found && i-- > 0;)
        found = recipe_in(pool, run_checkpoint_path(pool, recipe->output, own.steps[i]));
    const char *parent = NULL;
    bool forks = !found && recipe->fork && run_find_checkpoint(pool, recipe->fork, &parent, &(Error){0});
    return forks ? recipe_in(pool, parent) : found;
}

static const char *name_pin(Pool *pool, Log *log, const World *world, const Node *given, const Node *recorded)
{
    const char *name = given->text;
    bool is_kept = recorded && recorded->text && hub_pin_resolves(recorded->text, name) &&
                   path_is_absent(path_expand_user(pool, given->folder, name));
    if (is_kept && strchr(name, '@'))
        log_notice(log, "for %s the run keeps %s, with which it began", name, recorded->text);
    return source_pin_revision(pool, log, world, given->folder, is_kept ? recorded->text : name);
}

void job_pin_revisions(Pool *pool, Log *log, const World *world, TrainJob *job)
{
    Recipe *recipe = &job->recipe;
    const Node *from = recipe->from ? node_get(recipe->model_node, "from") : NULL;
    const Node *tokenizer = node_get(recipe->root, "tokenizer");
    bool reads_files = tokenizer && !job->model_only && strcmp(tokenizer->text, TOKENIZER_BYTES) != 0;
    const Node *before = from || reads_files ? recipe_recall(pool, recipe) : NULL;
    /* Ranks whose recipes differ are told so later, and must get that far. */
    int wanted = (from ? 2 : 0) + reads_files;
    int64_t least = world_min(world, wanted);
    bool is_alike = least == world_max(world, wanted);
    if (is_alike && from)
        recipe->from = name_pin(pool, log, world, from, node_get(node_get(before, "model"), "from"));
    if (is_alike && reads_files)
        recipe->tokenizer = name_pin(pool, log, world, tokenizer, node_get(before, "tokenizer"));
}
