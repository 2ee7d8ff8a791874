#include "launch/audit/commands.h"

#include "core/json.h"
#include "launch/audit/diff/states.h"
#include "launch/audit/dossier/differences.h"
#include "launch/audit/dossier/jobs.h"
#include "launch/audit/dossier/lines.h"
#include "launch/audit/output.h"
#include "launch/common/wording.h"

enum { MOST_PRINTED_TENSORS = 10 };

typedef struct {
    const char *paths[2];
} Settings;

typedef struct {
    const Session *session;
    Pool *pool;
    Dossier dossiers[2];
    Differences differences;
    int64_t common_steps, last_common; /* that both have metrics for */
    int64_t parting_step;              /* or 0 */
    Differences parting;
    const Saved *compared[2]; /* whose tensors are; NULL if there is no such pair */
    StateDifference state;
    Names notes;
} Diff;

static void note_add(Diff *diff, const char *note)
{
    POOL_APPEND(diff->pool, diff->notes.items, diff->notes.count, note);
}

static bool side_describe(Diff *diff, const Dossier *dossier, json_t **facts, Error *error)
{
    for (int i = 0; i < dossier->count; i++) {
        if (dossier->saved[i].fault && !dossier->is_run)
            return FAIL_INPUT(error, "%s", dossier->saved[i].fault);
        if (dossier->saved[i].fault)
            note_add(diff, pool_format(diff->pool, "passed over: %s", dossier->saved[i].fault));
    }
    const Saved *newest = dossier_newest(dossier);
    bool has_recipe = dossier->is_run && (!newest || path_exists(dossier->recipe));
    Job job;
    if (has_recipe ? !dossier_job(diff->pool, dossier, &job, error)
                   : newest->trained && !saved_job(diff->pool, newest, &job, error))
        return false;
    *facts = facts_describe(diff->pool, has_recipe || newest->trained ? &job : NULL, newest);
    return true;
}

static void keys_keep(json_t *object, const json_t *other)
{
    const char *key = NULL;
    json_t *value = NULL;
    void *next = NULL;
    json_object_foreach_safe (object, next, key, value)
        if (!json_object_get(other, key))
            json_object_del(object, key);
}

static bool settings_compare(Diff *diff, Error *error)
{
    json_t *facts[2];
    if (!side_describe(diff, &diff->dossiers[0], &facts[0], error) ||
        !side_describe(diff, &diff->dossiers[1], &facts[1], error))
        return false;
    for (int side = 0; side < 2; side++) {
        const Saved *newest = dossier_newest(&diff->dossiers[side]);
        if (newest && newest->trained)
            continue;
        note_add(diff, pool_format(diff->pool, "%s %s, so only the settings that both record are compared",
                                   diff->dossiers[side].path, newest ? "holds only weights" : "has no checkpoint"));
        json_object_del(facts[side], "started_from");
        keys_keep(facts[side], facts[!side]);
        keys_keep(facts[!side], facts[side]);
    }
    for (int side = 0; side < 2 && diff->dossiers[0].lock && diff->dossiers[1].lock; side++)
        json_object_set_new(facts[side], "lock", build_describe(diff->dossiers[side].lock));
    diff->differences = differences_find(diff->pool, facts[0], facts[1]);
    return true;
}

static void parting_note(Diff *diff, const Lines lines[2], Names keys)
{
    diff->parting_step = lines[0].step;
    json_t *a = json_own(diff->pool, json_incref(lines[0].line));
    json_t *b = json_own(diff->pool, json_incref(lines[1].line));
    for (int i = 0; i < keys.count; i++) {
        Difference difference = {keys.items[i], json_object_get(a, keys.items[i]), json_object_get(b, keys.items[i])};
        POOL_APPEND(diff->pool, diff->parting.items, diff->parting.count, difference);
    }
}

/* A checkpoint answers for its run's steps up to its own. */
static void metrics_compare(Diff *diff)
{
    Lines *lines = POOL_NEW(diff->pool, Lines, 2);
    int64_t last = INT64_MAX;
    for (int side = 0; side < 2; side++) {
        const Dossier *dossier = &diff->dossiers[side];
        Error absent;
        if (!dossier->metrics)
            return;
        if (!lines_open(diff->pool, dossier->metrics, &lines[side], &absent)) {
            note_add(diff, pool_format(diff->pool, "%s", absent.message));
            return;
        }
        last = dossier->is_run ? last : min_i64(last, dossier->saved->step);
    }
    for (int64_t step = 1; !diff->parting_step && lines_reach(&lines[0], step) && lines_reach(&lines[1], step);) {
        step = max_i64(lines[0].step, lines[1].step);
        if (step > last)
            return;
        if (lines[0].step != lines[1].step)
            continue;
        Names keys = lines_disagreement(diff->pool, lines[0].line, lines[1].line);
        if (keys.count)
            parting_note(diff, lines, keys);
        diff->common_steps += !keys.count;
        diff->last_common = keys.count ? diff->last_common : step;
        step++;
    }
}

/* The newest step that both have saved. A checkpoint that was asked for by name is compared in any case. */
static void pair_choose(Diff *diff)
{
    const Dossier *a = &diff->dossiers[0];
    const Dossier *b = &diff->dossiers[1];
    for (int i = a->count - 1; i >= 0 && !diff->compared[1]; i--) {
        diff->compared[0] = dossier_at(a, a->saved[i].step);
        diff->compared[1] = diff->compared[0] ? dossier_at(b, a->saved[i].step) : NULL;
    }
    if (diff->compared[1])
        return;
    bool possible = dossier_newest(a) && dossier_newest(b) && !(a->is_run && b->is_run);
    diff->compared[0] = possible ? dossier_newest(a) : NULL;
    diff->compared[1] = possible ? dossier_newest(b) : NULL;
    if (!possible)
        note_add(diff, "no step has a checkpoint in both, so no tensors are compared");
}

static int differences_count(const Diff *diff, bool matters)
{
    int count = 0;
    for (int i = 0; i < diff->differences.count; i++)
        count += diff->differences.items[i].matters == matters;
    return count;
}

static json_t *differences_json(Differences differences, bool matters)
{
    json_t *list = json_array();
    for (int i = 0; i < differences.count; i++) {
        Difference item = differences.items[i];
        if (item.matters == matters)
            json_array_append_new(list,
                                  json_pack("{s:o,s:O?,s:O?}", "key", json_text(item.key), "a", item.a, "b", item.b));
    }
    return list;
}

static void json_print(const Diff *diff, bool same)
{
    session_print_json(diff->session,
                       json_pack("{s:o,s:o,s:b,s:o,s:o,s:I,s:o?,s:o,s:o?,s:o}", "a", json_text(diff->dossiers[0].path),
                                 "b", json_text(diff->dossiers[1].path), "same_results", same, "changes_results",
                                 differences_json(diff->differences, true), "leaves_results",
                                 differences_json(diff->differences, false), "agreeing_steps",
                                 (json_int_t)diff->common_steps, "first_differing_step", step_json(diff->parting_step),
                                 "metrics", differences_json(diff->parting, false), "tensors",
                                 diff->compared[0] ? state_difference_json(&diff->state, diff->compared) : NULL,
                                 "notes", names_json(diff->notes)));
}

static void differences_print(const Diff *diff, Differences differences, bool matters)
{
    for (int i = 0; i < differences.count; i++) {
        Difference item = differences.items[i];
        if (item.matters == matters)
            line_print(diff->session, "  %s: %s -> %s", item.key, value_text(diff->pool, item.a),
                       value_text(diff->pool, item.b));
    }
}

static void tensors_print(const Diff *diff)
{
    const StateDifference *state = &diff->state;
    long long steps[] = {diff->compared[0]->step, diff->compared[1]->step};
    const char *when = steps[0] == steps[1]
                           ? pool_format(diff->pool, "at step %lld", steps[0])
                           : pool_format(diff->pool, "between steps %lld and %lld", steps[0], steps[1]);
    if (!state->count)
        line_print(diff->session, "All %d tensors are identical %s.", state->compared, when);
    else
        line_print(diff->session, "%d of %d tensors differ %s:", state->count, state->compared, when);
    for (int i = 0; i < state->count && i < MOST_PRINTED_TENSORS; i++)
        line_print(diff->session, "  %s", tensor_difference_text(diff->pool, &state->items[i]));
    if (state->count > MOST_PRINTED_TENSORS)
        line_print(diff->session, "  and %d more, which --json lists", state->count - MOST_PRINTED_TENSORS);
}

static void text_print(const Diff *diff)
{
    const Session *session = diff->session;
    bool any = differences_count(diff, true);
    line_print(session, any ? "Differences that change results:" : "No setting that changes results differs.");
    differences_print(diff, diff->differences, true);
    if (differences_count(diff, false))
        line_print(session, "Differences that leave results alone:");
    differences_print(diff, diff->differences, false);
    if (diff->common_steps)
        line_print(session, "The metrics agree on %s step%s, up to step %lld.",
                   number_as_count(diff->common_steps).text, plural(diff->common_steps), (long long)diff->last_common);
    if (diff->parting_step)
        line_print(session, "They part at step %lld:", (long long)diff->parting_step);
    differences_print(diff, diff->parting, false);
    if (diff->compared[0])
        tensors_print(diff);
    notes_print(session, diff->notes);
}

static bool diff_alone(const Session *session, const void *untyped, Error *error)
{
    const Settings *settings = untyped;
    Diff diff = {session, session->pool};
    if (!dossier_open(diff.pool, settings->paths[0], &diff.dossiers[0], error) ||
        !dossier_open(diff.pool, settings->paths[1], &diff.dossiers[1], error) || !settings_compare(&diff, error))
        return false;
    metrics_compare(&diff);
    pair_choose(&diff);
    Error damage = {0};
    if (diff.compared[0] && !states_compare(diff.pool, session->world->threads, diff.compared, &diff.state, &damage)) {
        note_add(&diff, pool_format(diff.pool, "no tensors are compared, since %s", damage.message));
        diff.compared[0] = NULL;
    }
    bool same = !differences_count(&diff, true) && !diff.parting_step && !diff.state.count && !damage.kind;
    if (session->json)
        json_print(&diff, same);
    else
        text_print(&diff);
    return same || FAIL_RUN(error, "%s and %s %s", settings->paths[0], settings->paths[1],
                            damage.kind ? "cannot be compared in full" : "differ");
}

static bool diff_run(const Session *session, const void *settings, Error *error)
{
    return work_alone(session, settings, diff_alone, error);
}

static const Field options[] = {
    {"A", FIELD_TEXT, offsetof(Settings, paths[0]), .required = true, .help = "a run's folder or a checkpoint"},
    {"B", FIELD_TEXT, offsetof(Settings, paths[1]), .required = true, .help = "another"},
    {0},
};

const Program diff_command = {
    .name = "diff",
    .usage = "A B [OPTION]...",
    .summary = "Says what differs between two runs or checkpoints, and the first step at which they part.\n"
               "It compares recipes, data, operators, layouts, environments, metrics and tensors. It exits with 0 if\n"
               "no difference bears on the results, and with 1 otherwise.",
    .examples = "  minx-audit diff runs/demo runs/again\n"
                "  minx-audit diff runs/demo/checkpoints/step-00000500 runs/demo/checkpoints/step-00001000 --json\n",
    .options = options,
    .settings_size = sizeof(Settings),
    .run = diff_run,
};
