/* minx-train: resolves a recipe, plans its layouts, and then prints the plan (--dry-run) or calls trainer_run. */
#include "launch/common/kernel_check.h"
#include "launch/common/lock_option.h"
#include "launch/common/recipe_options.h"
#include "launch/common/resources.h"
#include "launch/train/dry_run.h"
#include "launch/train/report.h"
#include "launch/train/signals.h"
#include "models/lock/run_lock.h"
#include "models/training/checkpoint/recorded_layout.h"
#include "models/training/config/job_base.h"
#include "models/training/preflight.h"

typedef struct {
    const char *recipe, *fork, *hardware, *locked;
    StringList overrides;
    int64_t stop_after, ranks, memory;
    bool dry_run;
} TrainOptions;

static const Field option_fields[] = {
    RECIPE_ARGUMENT(TrainOptions),
    SET_OPTION(TrainOptions),
    {FIELD("--stop-after", FIELD_INTEGER, offsetof(TrainOptions, stop_after)), .min = 1, .max = 1e18, .metavar = "STEP",
     .help = "save and exit after this step"},
    {FIELD("--fork", FIELD_STRING, offsetof(TrainOptions, fork)), .metavar = "CHECKPOINT",
     .help = "continue its weights, optimizer and data position in a new output"},
    LOCKED_OPTION(TrainOptions, locked),
    {FIELD("--dry-run", FIELD_BOOLEAN, offsetof(TrainOptions, dry_run)),
     .help = "print the layout, memory and projected speed, and train nothing"},
    {FIELD("--ranks", FIELD_INTEGER, offsetof(TrainOptions, ranks)), .min = 1, .max = MAX_RANKS, .metavar = "N",
     .help = "with --dry-run: plan for this many ranks"},
    {FIELD("--hardware", FIELD_STRING, offsetof(TrainOptions, hardware)), .metavar = "PROFILE",
     .help = "plan for cpu, a100, h100, h200 or a profile's file; a dry run then reads no data"},
    {FIELD("--memory", FIELD_SIZE, offsetof(TrainOptions, memory)), .metavar = "SIZE",
     .help = "what each rank may use, such as 16GiB (default: its GPU's, or its share of the host's)"},
    {0},
};

static bool dry_run(const Session *session, const TrainOptions *given, const TrainJob *job, TrainPlan *plan,
                    Error *error)
{
    if (!world_all_ok(session->world, preflight_check(session->pool, session->log, job, given->stop_after, error),
                      error))
        return false;
    report_sources(session->log, job);
    if (!dry_run_report(session, job, plan, error))
        return false;
    if (train_plan_check_fits(session->world, plan, job, error))
        return true;
    if (given->ranks && !given->memory && !job->model_only && !session->world->on_gpus)
        error_append(error,
                     "; this shares one host among the ranks, so give --hardware or --memory to plan for several");
    return false;
}

/* The run's lock file, which records the build and the inputs. */
typedef struct {
    LockContext context;
    json_t *lock; /* NULL until it has been made */
} RunLockState;

/* Compares this job with the lock file of --locked. Of a `model_only` job only the build can be compared. */
static bool drift_check(RunLockState *lock_state, const char *path, json_t *locked, const TrainJob *job, Error *error)
{
    if (job->model_only)
        return lock_drift_check(lock_state->context, path, locked, lock_of_build(lock_state->context), error);
    return recipe_check_base(&job->recipe, error) &&
           lock_of_run(lock_state->context, job, NULL, &lock_state->lock, error) &&
           lock_drift_check(lock_state->context, path, locked, lock_state->lock, error);
}

static bool on_training_start(const TrainerConfig *config, const StartPoint *start, const FolderLock *output,
                              Error *error)
{
    RunLockState *lock_state = config->context;
    if (!lock_state->lock && !lock_of_run(lock_state->context, config->job, start, &lock_state->lock, error))
        return false;
    const char *folder = folder_lock_current_path(lock_state->context.pool, output);
    if (!lock_save_in_run(lock_state->context, folder, lock_state->lock, start->progress.step + 1, error))
        return false;
    signals_save_on_stop();
    report_start(config);
    return true;
}

static bool recipe_open(Pool *pool, const TrainOptions *given, Recipe *recipe, Error *error)
{
    if (!recipe_load(pool, given->recipe, given->overrides, recipe, error))
        return false;
    if (given->fork)
        recipe->fork = given->fork;
    if (given->hardware)
        recipe->hardware = given->hardware;
    return true;
}

static bool job_open(const Session *session, const TrainOptions *given, const json_t *locked, TrainJob *job,
                     Error *error)
{
    const World *world = session->world;
    if (!world_all_ok(world, recipe_open(session->pool, given, &job->recipe, error), error))
        return false;
    job->is_dry_run = given->dry_run;
    if (given->dry_run && job->recipe.hardware)
        return job_resolve_model_only(session->pool, session->log, world, job, error);
    if (world->rank == 0)
        job->locked_data = lock_find_data(session->pool, locked, job->recipe.output);
    World host_world = session_host_world(session);
    if (!job_resolve(session->pool, session->log, &host_world, job, error))
        return false;
    start_point_identify_moved_model(world, job);
    return start_point_check_dropped_records(world, session->log, job, error) &&
           start_point_keep_numerics(world, job, error);
}

static bool train(const Session *session, const void *untyped, Error *error)
{
    const TrainOptions *given = untyped;
    if (given->ranks && !given->dry_run)
        return FAIL_INPUT(error, "--ranks goes with --dry-run; to train on %lld ranks, use mpirun -n %lld",
                          (long long)given->ranks, (long long)given->ranks);
    TrainJob *job = POOL_NEW(session->pool, TrainJob, 1);
    RunLockState lock_state = {.context = session_lock_context(session)};
    json_t *locked = NULL;
    if (!lock_option_read(session, given->locked, &locked, error) || !job_open(session, given, locked, job, error))
        return false;
    if (locked && !drift_check(&lock_state, given->locked, locked, job, error))
        return false;

    TrainPlan *plan = POOL_NEW(session->pool, TrainPlan, 1);
    if (!job_match_base(session->pool, session->log, session->world, job, error) ||
        !resources_plan_training(session, (ResourceOverrides){given->ranks, given->memory}, job, plan, error))
        return false;
    recorded_layout_keep(session->pool, session->world, session->log, job, plan);
    if (given->dry_run)
        return dry_run(session, given, job, plan, error);
    if (!train_plan_check_fits(session->world, plan, job, error) || !training_check_kernels(session, job, plan, error))
        return false;

    TrainerConfig config = {
        .world = session->world,
        .backend = session->backend,
        .log = session->log,
        .job = job,
        .plan = plan,
        .stop_after = given->stop_after,
        .on_start = on_training_start,
        .on_stage = report_stage,
        .poll_request = signals_poll_request,
        .context = &lock_state,
    };
    TrainOutcome outcome;
    if (!trainer_run(session->pool, &config, &outcome, error))
        return false;
    report_outcome(session, job, plan, &outcome);
    return true;
}

int main(int argc, char **argv)
{
    static const Program program = {
        .name = "minx-train",
        .usage = "RECIPE [OPTION]...",
        .summary =
            "Trains a model, alone or under mpirun, and resumes from the newest checkpoint in the recipe's output.\n"
            "In exact numerics the layout changes the speed, never the result.\n"
            "Ctrl-C, SIGUSR1 or SIGTERM saves and exits with 75.",
        .examples = "  mpirun minx-train recipe.yaml\n"
                    "  mpirun -n 8 minx-train recipe.yaml --set parallel.tensor=2 --set parallel.pipeline=2\n"
                    "  minx-train recipe.yaml --dry-run --ranks 64 --hardware h100\n"
                    "  minx-train anneal.yaml --fork runs/demo/checkpoints/step-00001500\n",
        .options = option_fields,
        .settings_size = sizeof(TrainOptions),
        .needs_device = true,
        .run = train,
    };
    signals_begin();
    return program_main(&program, argc, argv);
}
