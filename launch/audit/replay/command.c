#include "launch/audit/commands.h"

#include <math.h>

#include "core/config/json.h"
#include "launch/audit/common/output.h"
#include "launch/audit/replay/replay.h"
#include "launch/audit/run_reader/config_diff.h"
#include "launch/common/phrases.h"
#include "models/weights/checkpoint/provenance.h"

static const char *const outcome_names[] = {"identical", "within_tolerance", "differs", "unverifiable"};
static const char *const cause_names[] = {NULL, "recipe", "data", "operator_version", "start", "metrics", "checkpoint"};

/* Says what lies ahead, and gives the same as the first keys of the result. */
static json_t *cost_announce(const Replay *replay)
{
    const Session *session = replay->session;
    const Curriculum *curriculum = &replay->job.recipe.curriculum;
    int64_t from = replay->start.progress.step;
    int64_t last = min_i64(replay->last_step, curriculum_steps(curriculum));
    int64_t tokens =
        max_i64(0, curriculum_tokens(curriculum, last) - curriculum_tokens(curriculum, min_i64(from, last)));
    double seconds = 0.0;
    for (int64_t i = 0, done = 0; i < curriculum->count; done += curriculum->stages[i++].steps)
        seconds +=
            step_time_total(&replay->plan.stages[i].time) *
            (double)range_intersect((Range){done, curriculum->stages[i].steps}, (Range){from, last - from}).count;
    const ParallelConfig *layout =
        &replay->plan.stages[curriculum_locate(curriculum, min_i64(from + 1, last)).stage].layout.parallel;
    const char *numerics = numerics_names[replay->plan.numerics.choice];
    log_notice(session->log, "%s from %s: %s %s, projected to take %s here; the run took %s",
               steps_text(replay->pool, from + 1, replay->last_step), replay->start_name,
               number_format_count(tokens).text, throughput_unit(replay->job.model.vision),
               number_format_duration(seconds).text, number_format_duration(replay->recorded_seconds).text);
    log_notice(session->log, "%s kernels, %s numerics, %s a rank, %s", session->backend->kernels_name, numerics,
               number_format_size(replay->plan.peak_stage->peak_bytes).text, layout_text(replay->pool, layout));
    json_t *cost = json_pack("{s:I,s:I,s:o,s:o,s:I}", "steps", (json_int_t)(replay->last_step - from), "tokens",
                             (json_int_t)tokens, "projected_seconds", json_real_or_null(seconds), "recorded_seconds",
                             json_real_or_null(replay->recorded_seconds > 0.0 ? replay->recorded_seconds : NAN),
                             "peak_bytes", (json_int_t)replay->plan.peak_stage->peak_bytes);
    return json_own(replay->pool,
                    json_pack("{s:o,s:I,s:I,s:o,s:o,s:s,s:o,s:o}", "run", json_string_lossy(replay->settings->run),
                              "from", (json_int_t)from, "to", (json_int_t)replay->last_step, "start",
                              json_string_lossy(replay->start_name), "cost", cost, "numerics", numerics, "parallel",
                              fields_to_json(parallel_fields, layout), "hardware",
                              provenance_hardware(session->world, session->backend)));
}

static json_t *vouched_json(const Replay *replay)
{
    StepList steps = replay->result.matching_checkpoints;
    json_t *list = json_array();
    for (int i = 0; i < steps.count; i++)
        json_array_append_new(list, json_pack("{s:I,s:s}", "step", (json_int_t)steps.items[i], "manifest_sha256",
                                              run_reader_at(&replay->run, steps.items[i])->digest.hex));
    return list;
}

static json_t *finding_json(const Replay *replay, StringList notes)
{
    const ReplayResult *finding = &replay->result;
    json_t *differences = json_array();
    for (int i = 0; i < finding->keys.count; i++) {
        const char *key = finding->keys.items[i];
        json_array_append_new(differences, json_pack("{s:s,s:O?,s:O?}", "key", key, "recorded",
                                                     json_object_get(finding->recorded, key), "replayed",
                                                     json_object_get(finding->replayed, key)));
    }
    return json_pack("{s:s,s:I,s:o?,s:o,s:s?,s:o,s:f,s:o,s:o,s:o}", "verdict", outcome_names[finding->outcome],
                     "agreeing_steps", (json_int_t)finding->agreeing_steps, "step", step_json(finding->step),
                     "differences", differences, "cause", cause_names[finding->cause], "reasons",
                     names_json(finding->reasons), "tolerance", replay->settings->tolerance, "worst_error",
                     json_real_or_null(finding->agreeing_steps ? finding->worst_error : NAN), "checkpoints",
                     vouched_json(replay), "notes", names_json(notes));
}

static void finding_print(const Replay *replay, const char *steps)
{
    const Session *session = replay->session;
    const ReplayResult *finding = &replay->result;
    const char *verdict = outcome_names[finding->outcome];
    if (finding->outcome == OUTCOME_IDENTICAL)
        line_print(session, "%s: %s, bit for bit", verdict, steps);
    else if (finding->outcome == OUTCOME_WITHIN_TOLERANCE)
        line_print(session, "%s: %s, with the same batches and a relative error of at most %.2g, where %g is allowed",
                   verdict, steps, finding->worst_error, replay->settings->tolerance);
    else if (finding->step == replay->first_step + finding->agreeing_steps - 1)
        line_print(session, "%s: the checkpoint of step %lld", verdict, (long long)finding->step);
    else
        line_print(session, "%s: step %lld, after %s that agree%s", verdict, (long long)finding->step,
                   number_format_count(finding->agreeing_steps).text, finding->agreeing_steps == 1 ? "s" : "");
    for (int i = 0; i < finding->keys.count; i++)
        line_print(session, "  %s: recorded %s, replayed %s", finding->keys.items[i],
                   json_value_text(replay->pool, json_object_get(finding->recorded, finding->keys.items[i])),
                   json_value_text(replay->pool, json_object_get(finding->replayed, finding->keys.items[i])));
    for (int i = 0; i < finding->reasons.count; i++)
        line_print(session, "Cause: %s", finding->reasons.items[i]);
    if (finding->outcome == OUTCOME_DIFFERS && !finding->cause)
        line_print(session,
                   "No cause was found. `minx-audit verify` checks the run, and `minx-audit kernels` this machine.");
}

static bool replay_run(const Session *session, const void *settings, Error *error)
{
    Replay *replay = POOL_NEW(session->pool, Replay, 1);
    *replay = (Replay){session, session->pool, settings};
    if (!replay_target_open(replay, error) || !replay_layout_plan(replay, error))
        return false;
    const char *steps = steps_text(replay->pool, replay->start.progress.step + 1, replay->last_step);
    json_t *result = cost_announce(replay);
    if (replay->settings->dry_run) {
        if (session->json)
            session_print_json(session, json_incref(result));
        return true;
    }
    if (!replay_loop_run(replay, error))
        return false;
    const ReplayResult *finding = &replay->result;
    bool passed = finding->outcome <= OUTCOME_WITHIN_TOLERANCE;
    StringList notes = passed ? replay_changed_inputs(replay) : (StringList){0};
    for (int i = 0; i < notes.count; i++)
        notes.items[i] = pool_format(replay->pool, "%s; these steps do not show it", notes.items[i]);
    Coverage scope = replay_coverage(replay);
    if (session->json) {
        json_object_update_new(result, coverage_add_to_json(&scope, finding_json(replay, notes)));
        session_print_json(session, json_incref(result));
    } else {
        finding_print(replay, steps);
        notes_print(session, notes);
        coverage_print(session, &scope);
    }
    return passed ||
           FAIL_RUN(error, "step %lld of %s %s", (long long)finding->step, replay->settings->run,
                    finding->outcome == OUTCOME_DIFFERS ? "is not what the run recorded" : "cannot be verified");
}

static const Field options[] = {
    {FIELD("RUN", FIELD_STRING, offsetof(ReplaySettings, run)), .required = true, .help = "a run's folder"},
    {FIELD("--from", FIELD_INTEGER, offsetof(ReplaySettings, from)), .max = 1e15, .metavar = "STEP",
     .help = "replay the steps after this, from the nearest checkpoint at or before it (default: from the beginning)"},
    {FIELD("--to", FIELD_INTEGER, offsetof(ReplaySettings, to)), .min = 1, .max = 1e15, .metavar = "STEP",
     .help = "the last step to replay (default: the run's last)"},
    {FIELD("--set", FIELD_STRING_LIST, offsetof(ReplaySettings, overrides)), .metavar = "KEY=VALUE",
     .help = "override a key of the run's recipe, such as a path that has moved or the layout; may be repeated"},
    {FIELD("--tolerance", FIELD_REAL, offsetof(ReplaySettings, tolerance)), .default_value = "0.05", .max = 1,
     .metavar = "SHARE",
     .help = "the relative error allowed in a fast run's loss and gradient norm, on other hardware"},
    {FIELD("--memory", FIELD_SIZE, offsetof(ReplaySettings, memory)), .metavar = "SIZE",
     .help = "what each rank may use, such as 16GiB (default: its GPU's, or its share of the host's)"},
    {FIELD("--dry-run", FIELD_BOOLEAN, offsetof(ReplaySettings, dry_run)),
     .help = "print the expected cost, and replay nothing"},
    {0},
};

const Program replay_command = {
    .name = "replay",
    .usage = "RUN [OPTION]...",
    .summary =
        "Recomputes a run's steps here, on any layout, against its metrics and every tensor of its checkpoints.\n"
        "The verdict is identical, within_tolerance, differs or unverifiable; the last two exit with 1. It names\n"
        "the first step that differs, and why where it can tell. It writes nothing into the run.",
    .examples = "  minx-audit replay runs/demo --from 500 --to 510\n"
                "  minx-audit replay theirs/run --set data.sources.plays.path=theirs/input.txt\n"
                "  mpirun -n 4 minx-audit replay runs/demo --set parallel.tensor=2 --json\n",
    .options = options,
    .settings_size = sizeof(ReplaySettings),
    .needs_device = true,
    .run = replay_run,
};
