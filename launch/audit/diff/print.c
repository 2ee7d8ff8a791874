/* The result of a comparison, as text or JSON. */
#include "launch/audit/diff/diff.h"

#include "core/json.h"
#include "core/text.h"
#include "launch/audit/output.h"
#include "launch/common/wording.h"

enum { MOST_PRINTED_TENSORS = 10 };

static int differences_count(const Diff *diff, bool matters)
{
    int count = 0;
    for (int i = 0; i < diff->differences.count; i++)
        count += diff->differences.items[i].matters == matters;
    return count;
}

bool diff_is_same(const Diff *diff)
{
    return !differences_count(diff, true) && !diff->parting_step && !diff->state.count && !diff->damage.kind;
}

static const char *side_name(const Side *side)
{
    return side->saved ? side->saved->folder : side->path;
}

static void tensors_claim(const Diff *diff, Scope *scope)
{
    const Side *sides = diff->sides;
    const StateDifference *state = &diff->state;
    const char *what = diff_has_recipes(diff) ? "weight and moment" : "weight";
    if (!diff->has_state)
        scope_leave(scope, "any tensor");
    else if (!state->count && !state->rounded_to.count)
        scope_prove(scope, "every %s of %s is the same in %s", what, side_name(&sides[0]), side_name(&sides[1]));
    else if (!state->count)
        scope_prove(scope, "every weight of %s and %s is the same once it is rounded to %s, as minx-convert does",
                    side_name(&sides[0]), side_name(&sides[1]), text_list(scope->pool, state->rounded_to));
    if (diff->has_state && state->rounded_to.count)
        scope_leave(scope, "how far that rounding changes the model's results");
    for (int i = 0; diff->has_state && i < 2; i++)
        if (sides[i].dossier.count > 1)
            scope_leave(scope, "the other checkpoints of %s", sides[i].path);
}

static Scope scope_describe(const Diff *diff)
{
    Scope scope = {diff->pool};
    const Side *sides = diff->sides;
    bool has_bare = sides[0].is_bare || sides[1].is_bare;
    bool agree = !differences_count(diff, true);
    if (agree && diff_has_recipes(diff))
        scope_prove(&scope, "the recipes%s agree in all that bears on the results",
                    dossier_newest(&sides[0].dossier) && dossier_newest(&sides[1].dossier)
                        ? " and the digests of the data"
                        : "");
    if (!diff->has_models || has_bare)
        scope_leave(&scope, "the model's config, tokenizer, chat template and settings for generation");
    else if (agree)
        scope_prove(&scope, "the config, tokenizer, chat template and settings for generation mean the same");
    if (diff->common_steps)
        scope_prove(&scope, "the metrics agree on %s step%s", number_as_count(diff->common_steps).text,
                    plural(diff->common_steps));
    else if (diff_has_recipes(diff) && !diff->parting_step)
        scope_leave(&scope, "the metrics, which have no step in common");
    if (diff->unlike_validations)
        scope_leave(&scope, "the validation losses of %s step%s, which may be over other rows",
                    number_as_count(diff->unlike_validations).text, plural(diff->unlike_validations));
    tensors_claim(diff, &scope);
    if (sides[0].is_export || sides[1].is_export)
        scope_leave(&scope, "files and keys in an export that MINX does not read, such as code or other weights");
    scope_leave(&scope, "that training gave either side, which `replay` shows");
    return scope;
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

static json_t *result_json(const Diff *diff)
{
    return json_pack(
        "{s:o,s:o,s:b,s:o,s:o,s:I,s:o?,s:o,s:o?,s:o}", "a", json_text(diff->sides[0].path), "b",
        json_text(diff->sides[1].path), "same_results", diff_is_same(diff), "changes_results",
        differences_json(diff->differences, true), "leaves_results", differences_json(diff->differences, false),
        "agreeing_steps", (json_int_t)diff->common_steps, "first_differing_step", step_json(diff->parting_step),
        "metrics", differences_json(diff->parting, false), "tensors",
        diff->has_state ? state_difference_json(&diff->state, diff->sides) : NULL, "notes", names_json(diff->notes));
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

static const char *when_text(const Diff *diff)
{
    const Side *sides = diff->sides;
    long long steps[] = {sides[0].saved ? sides[0].saved->step : 0, sides[1].saved ? sides[1].saved->step : 0};
    if (steps[0] && steps[1] && steps[0] != steps[1])
        return pool_format(diff->pool, " between steps %lld and %lld", steps[0], steps[1]);
    return steps[0] || steps[1] ? pool_format(diff->pool, " at step %lld", steps[0] ? steps[0] : steps[1]) : "";
}

static void tensors_print(const Diff *diff)
{
    const StateDifference *state = &diff->state;
    const char *rounding = state->rounded_to.count ? pool_format(diff->pool, ", once rounded to %s",
                                                                 text_list(diff->pool, state->rounded_to))
                                                   : "";
    if (!state->count)
        line_print(diff->session, "All %d tensors are identical%s%s.", state->compared, when_text(diff), rounding);
    else
        line_print(diff->session, "%d of %d tensors differ%s%s:", state->count, state->compared, when_text(diff),
                   rounding);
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
    if (diff->has_state)
        tensors_print(diff);
    notes_print(session, diff->notes);
}

void diff_print(const Diff *diff)
{
    Scope scope = scope_describe(diff);
    if (diff->session->json) {
        session_print_json(diff->session, scope_write(&scope, result_json(diff)));
        return;
    }
    text_print(diff);
    scope_print(diff->session, &scope);
}
