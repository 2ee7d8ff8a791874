/* Pins `model.from` and `tokenizer`, before either is opened. */
#include "models/training/config/job_revisions.h"

#include <string.h>

#include "models/training/checkpoint/start_point.h"
#include "models/weights/hub/hub.h"

/* `recorded` is the same key in the checkpoint's recipe, or NULL. */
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
    enum { PINS_MODEL = 1, PINS_TOKENIZER = 2 };
    Recipe *recipe = &job->recipe;
    const Node *tokenizer = node_get(recipe->root, "tokenizer");
    int pins = recipe->from ? PINS_MODEL : 0;
    if (tokenizer && !job->model_only && strcmp(tokenizer->text, TOKENIZER_BYTES) != 0)
        pins |= PINS_TOKENIZER;
    /* Pinning is collective. Ranks whose recipes differ are told so later, and must not deadlock before that. */
    int64_t min_pins = world_min(world, pins);
    if (min_pins != world_max(world, pins) || !pins)
        return;

    TrainCheckpoint checkpoint;
    const Node *saved = start_point_peek(pool, recipe, &checkpoint) ? checkpoint.recipe : NULL;
    if (pins & PINS_MODEL) {
        const Node *from = node_get(recipe->model_node, "from");
        recipe->from = name_pin(pool, log, world, from, node_get(node_get(saved, "model"), "from"));
    }
    if (pins & PINS_TOKENIZER)
        recipe->tokenizer = name_pin(pool, log, world, tokenizer, node_get(saved, "tokenizer"));
}
