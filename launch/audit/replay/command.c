/* minx-audit replay: its options, and the output of its cost and its verdict. */
#include "launch/audit/commands.h"

#include <math.h>

#include "core/config/json.h"
#include "launch/audit/common/output.h"
#include "launch/audit/replay/replay.h"
#include "launch/audit/run_reader/config_diff.h"
#include "launch/common/phrases.h"
#include "models/weights/checkpoint/provenance.h"

static const char *const outcome_names[] = {"identical", "within_tolerance", "differs", "unverifiable"};
static const char *const cause_names[] = {NULL,    "recipe",  "data",       "operator_version",
                                          "start", "metrics", "checkpoint", "samples"};

/* Returns the cost model's time for the steps after `from`, up to `last`. */
static double seconds_estimate(const Replay *replay, int64_t from, int64_t last)
{
    const Curriculum *curriculum = &replay->job.recipe.curriculum;
    double seconds = 0.0;
    Range stage_steps = {0};
    for (int i = 0; i < curriculum->count; i++) {
        stage_steps = (Range){range_end(stage_steps), curriculum->stages[i].steps};
        int64_t replayed = range_intersect(stage_steps, (Range){from, last - from}).count;
        seconds += step_time_total(&replay->plan.stages[i].time) * (double)replayed;
    }
    return seconds;
}

/* Logs what the replay will cost, and returns the same as the first keys of the JSON result. */
static json_t *cost_announce(const Replay *replay)
{
    const Session *session = replay->session;
    const Curriculum *curriculum = &replay->job.recipe.curriculum;
    int64_t from = replay->start.progress.step;
    int64_t last = min_i64(replay->last_step, curriculum_steps(curriculum));
    int64_t tokens =
        max_i64(0, curriculum_tokens(curriculum, last) - curriculum_tokens(curriculum, min_i64(from, last))) +
        replay->post_training_tokens;
    double seconds = seconds_estimate(replay, from, last);
    int first_stage = curriculum_locate(curriculum, min_i64(from + 1, last)).stage;
    const ParallelConfig *layout = &replay->plan.stages[first_stage].layout.parallel;
    const char *numerics = numerics_names[replay->plan.numerics.choice];
    int64_t peak_bytes = replay->plan.peak_stage->peak_bytes;

    log_notice(session->log, "%s from %s: %s %s, projected to take %s here; the run took %s",
               steps_text(replay->pool, from + 1, replay->last_step), replay->start_name,
               number_format_count(tokens).text, throughput_unit(replay->job.model.vision),
               number_format_duration(seconds).text, number_format_duration(replay->recorded_seconds).text);
    log_notice(session->log, "%s kernels, %s numerics, %s a rank, %s", session->backend->kernels_name, numerics,
               number_format_size(peak_bytes).text, layout_text(replay->pool, layout));

    json_t *cost = json_pack("{s:I,s:I,s:o,s:o,s:I}", "steps", (json_int_t)(replay->last_step - from), "tokens",
                             (json_int_t)tokens, "projected_seconds", json_real_or_null(seconds), "recorded_seconds",
                             json_real_or_null(replay->recorded_seconds > 0.0 ? replay->recorded_seconds : NAN),
                             "peak_bytes", (json_int_t)peak_bytes);
    return json_own(replay->pool,
                    json_pack("{s:o,s:I,s:I,s:o,s:o,s:s,s:o,s:o}", "run", json_string_lossy(replay->settings->run),
                              "from", (json_int_t)from, "to", (json_int_t)replay->last_step, "start",
                              json_string_lossy(replay->start_name), "cost", cost, "numerics", numerics, "parallel",
                              fields_to_json(parallel_fields, layout), "hardware",
                              provenance_hardware(session->world, session->backend)));
}

static json_t *matching_checkpoints_json(const Replay *replay)
{
    StepNumbers steps = replay->result.matching_checkpoints;
    json_t *list = json_array();
    for (int i = 0; i < steps.count; i++)
        json_array_append_new(list, json_pack("{s:I,s:s}", "step", (json_int_t)steps.items[i], "manifest_sha256",
                                              run_reader_at(&replay->run, steps.items[i])->digest.hex));
    return list;
}

static json_t *result_json(const Replay *replay, StringList notes)
{
    const ReplayResult *result = &replay->result;
    json_t *differences = json_array();
    for (int i = 0; i < result->keys.count; i++) {
        const char *key = result->keys.items[i];
        json_array_append_new(differences, json_pack("{s:s,s:O?,s:O?}", "key", key, "recorded",
                                                     json_object_get(result->recorded, key), "replayed",
                                                     json_object_get(result->replayed, key)));
    }
    return json_pack("{s:s,s:I,s:o?,s:o,s:s?,s:o,s:f,s:o,s:o,s:o}", "verdict", outcome_names[result->outcome],
                     "agreeing_steps", (json_int_t)result->agreeing_steps, "step", step_json(result->step),
                     "differences", differences, "cause", cause_names[result->cause], "reasons",
                     names_json(result->reasons), "tolerance", replay->settings->tolerance, "worst_error",
                     json_real_or_null(result->agreeing_steps ? result->worst_error : NAN), "checkpoints",
                     matching_checkpoints_json(replay), "notes", names_json(notes));
}

static void result_print(const Replay *replay, const char *steps)
{
    const Session *session = replay->session;
    const ReplayResult *result = &replay->result;
    const char *verdict = outcome_names[result->outcome];
    if (result->outcome == OUTCOME_IDENTICAL)
        line_print(session, "%s: %s, bit for bit", verdict, steps);
    else if (result->outcome == OUTCOME_WITHIN_TOLERANCE)
        line_print(session, "%s: %s, with the same batches and a relative error of at most %.2g, where %g is allowed",
                   verdict, steps, result->worst_error, replay->settings->tolerance);
    else if (result->step == replay->first_step + result->agreeing_steps - 1)
        line_print(session, "%s: the checkpoint of step %lld", verdict, (long long)result->step);
    else
        line_print(session, "%s: step %lld, after %s that agree%s", verdict, (long long)result->step,
                   number_format_count(result->agreeing_steps).text, result->agreeing_steps == 1 ? "s" : "");
    for (int i = 0; i < result->keys.count; i++)
        line_print(session, "  %s: recorded %s, replayed %s", result->keys.items[i],
                   json_value_text(replay->pool, json_object_get(result->recorded, result->keys.items[i])),
                   json_value_text(replay->pool, json_object_get(result->replayed, result->keys.items[i])));
    for (int i = 0; i < result->reasons.count; i++)
        line_print(session, "Cause: %s", result->reasons.items[i]);
    if (result->outcome == OUTCOME_DIFFERS && !result->cause)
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
    json_t *json = cost_announce(replay);
    if (replay->settings->dry_run) {
        if (session->json)
            session_print_json(session, json_incref(json));
        return true;
    }
    if (!replay_loop_run(replay, error))
        return false;
    const ReplayResult *result = &replay->result;
    bool passed = result->outcome <= OUTCOME_WITHIN_TOLERANCE;
    StringList notes = passed ? replay_changed_inputs(replay) : (StringList){0};
    for (int i = 0; i < notes.count; i++)
        notes.items[i] = pool_format(replay->pool, "%s; these steps do not show it", notes.items[i]);
    Coverage coverage = replay_coverage(replay);
    if (session->json) {
        json_object_update_new(json, coverage_add_to_json(&coverage, result_json(replay, notes)));
        session_print_json(session, json_incref(json));
    } else {
        result_print(replay, steps);
        notes_print(session, notes);
        coverage_print(session, &coverage);
    }
    return passed ||
           FAIL_RUN(error, "step %lld of %s %s", (long long)result->step, replay->settings->run,
                    result->outcome == OUTCOME_DIFFERS ? "is not what the run recorded" : "cannot be verified");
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
