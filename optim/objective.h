/* A curriculum stage's objective: what its steps minimise. docs/reference/objectives.md defines each. */
#pragma once

#include "core/config/fields.h"

typedef enum {
    OBJECTIVE_SFT,  /* the cross-entropy of the next token, in pretraining as in supervised fine-tuning */
    OBJECTIVE_DPO,  /* direct preference optimisation (Rafailov and others) */
    OBJECTIVE_GRPO, /* group relative policy optimisation (Shao and others) */
    OBJECTIVE_KIND_COUNT,
} ObjectiveKind;

extern const char *const objective_names[];

/* How a completion is compared with its record's `answer`. */
typedef enum {
    MATCH_CONTAINS,
    MATCH_EXACT,
    MATCH_REGEX,
} RewardMatch;

typedef struct {
    RewardMatch match;
    const Node *command;   /* a list of the program and its arguments; if set, it takes the place of `match` */
    const Node *directory; /* where the command runs, or NULL */
    double timeout;        /* the longest wait for one of its answers, in seconds */
} RewardConfig;

typedef struct {
    ObjectiveKind kind;
    double beta; /* how strongly the policy is held to the reference model */

    /* These are GRPO's. */
    int64_t group_size; /* the samples for each prompt */
    int64_t max_tokens; /* of each sample */
    double temperature;
    RewardConfig reward;
    const Node *reward_node;
} Objective;

/* Reads a stage's `objective`, which is a map or only a name. NULL stands for SFT. */
MUST_CHECK bool objective_read(const Node *node, Objective *objective, Error *error);

/* Returns a new object with every default written out, or NULL for SFT. */
json_t *objective_write(const Objective *objective);

/* A reward command may be mended, moved or given more time in the middle of a run, since its rewards are logged. So
 * these two take all commands for the same. The first returns a key in which two objectives differ, or NULL. The second
 * edits what objective_write has returned, for a digest. */
const char *objective_differing_key(const Objective *a, const Objective *b);
void objective_json_drop_command(json_t *objective);

/* Returns the absolute path of the folder in which a reward command runs: by default, that of its recipe. */
const char *reward_directory(Pool *pool, const RewardConfig *reward);

/* Whether the loss compares the policy with the model that its stage started from. */
static inline bool objective_needs_reference(const Objective *objective)
{
    return objective->beta > 0.0;
}

/* Returns the sequences that each unit of `batch_size` stands for: a pair's two, or a prompt's samples. */
int64_t objective_sequences_per_record(const Objective *objective);
