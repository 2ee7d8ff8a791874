/* minx-audit diff: says what differs between two runs, checkpoints or exports. */
#include "launch/audit/commands.h"

#include "launch/audit/common/output.h"
#include "launch/audit/diff/diff.h"

typedef struct {
    const char *paths[2];
} DiffSettings;

static bool diff_on_rank_zero(const Session *session, const void *raw_settings, Error *error)
{
    const DiffSettings *settings = raw_settings;
    Diff *diff = POOL_NEW(session->pool, Diff, 1);
    *diff = (Diff){session, session->pool};
    if (!diff_open_sides(diff, settings->paths, error) || !diff_compare_configs(diff, error))
        return false;
    diff_compare_metrics(diff);
    diff->has_tensors = diff->has_models && tensor_diff_find(session, diff->sides, &diff->tensors, &diff->damage);
    if (diff->damage.kind)
        diff_note(diff, pool_format(diff->pool, "no tensors are compared, since %s", diff->damage.message));
    diff_print(diff);
    return diff_is_same(diff) || FAIL_RUN(error, "%s and %s %s", settings->paths[0], settings->paths[1],
                                          diff->damage.kind ? "cannot be compared in full" : "differ");
}

static bool diff_run(const Session *session, const void *settings, Error *error)
{
    return run_on_rank_zero(session, settings, diff_on_rank_zero, error);
}

static const Field options[] = {
    {FIELD("A", FIELD_STRING, offsetof(DiffSettings, paths[0])), .required = true,
     .help = "a run's folder, a checkpoint, a Hugging Face folder or hub name, a file of weights or a container"},
    {FIELD("B", FIELD_STRING, offsetof(DiffSettings, paths[1])), .required = true, .help = "another"},
    {0},
};

const Program diff_command = {
    .name = "diff",
    .usage = "A B [OPTION]...",
    .summary =
        "Says what differs between two runs, checkpoints or exports, and the first step at which runs differ.\n"
        "It compares recipes, data, operators, layouts, metrics, configs, tokenizers and tensors. An export in a\n"
        "lower precision is compared with the other side's weights as minx-convert rounds them. It exits with 0 if no\n"
        "difference bears on the results, and with 1 otherwise.",
    .examples = "  minx-audit diff runs/demo runs/again\n"
                "  minx-audit diff runs/demo demo-hf\n"
                "  minx-audit diff runs/demo/checkpoints/step-00000500 runs/demo/checkpoints/step-00001000 --json\n",
    .options = options,
    .settings_size = sizeof(DiffSettings),
    .run = diff_run,
};
