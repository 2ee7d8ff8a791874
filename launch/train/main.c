#include "launch/common/kernel_check.h"
#include "launch/common/lock_option.h"
#include "launch/common/recipe_options.h"
#include "launch/common/resources.h"
#include "launch/train/dry_run.h"
#include "launch/train/report.h"
#include "launch/train/signals.h"
#include "models/lock/run_lock.h"
#include "models/training/preflight.h"

typedef struct {
    const char *recipe, *fork, *hardware, *locked;
    StringList overrides;
    int64_t stop_after, ranks, memory;
    bool dry_run;
} Settings;

static const Field options[] = {
    RECIPE_ARGUMENT(Settings),
    SET_OPTION(Settings),
    {FIELD("--stop-after", FIELD_INTEGER, offsetof(Settings, stop_after)), .min = 1, .max = 1e18, .metavar = "STEP",
     .help = "save and exit after this step"},
    {FIELD("--fork", FIELD_STRING, offsetof(Settings, fork)), .metavar = "CHECKPOINT",
     .help = "continue its weights, optimizer and data position in a new output"},
    LOCKED_OPTION(Settings, locked),
    {FIELD("--dry-run", FIELD_BOOLEAN, offsetof(Settings, dry_run)),
     .help = "print the layout, memory and projected speed, and train nothing"},
    {FIELD("--ranks", FIELD_INTEGER, offsetof(Settings, ranks)), .min = 1, .max = MAX_RANKS, .metavar = "N",
     .help = "with --dry-run: plan for this many ranks"},
    {FIELD("--hardware", FIELD_STRING, offsetof(Settings, hardware)), .metavar = "PROFILE",
     .help = "plan for cpu, a100, h100, h200 or a profile's file; a dry run then reads no data"},
    {FIELD("--memory", FIELD_SIZE, offsetof(Settings, memory)), .metavar = "SIZE",
     .help = "what each rank may use, such as 16GiB (default: its GPU's, or its share of the host's)"},
    {0},
};

static bool dry_run(const Session *session, const Settings *settings, const TrainJob *job, TrainPlan *plan,
                    Error *error)
{
    if (!world_all_ok(session->world, preflight_check(session->pool, session->log, job, settings->stop_after, error),
                      error))
        return false;
    report_sources(session->log, job);
    if (!dry_run_report(session, job, plan, error))
        return false;
    if (train_plan_check_fits(plan, job, error))
        return true;
    if (settings->ranks && !settings->memory && !job->model_only && !session->world->on_gpus)
        error_append(error,
                     "; this shares one host among the ranks, so give --hardware or --memory to plan for several");
    return false;
}

typedef struct {
    LockContext site;
    json_t *lock; /* NULL until it has been made */
} RunLock;

/* An outline has read no input, so only the build can be compared. */
static bool drift_check(RunLock *run, const char *path, json_t *locked, const TrainJob *job, Error *error)
{
    if (job->model_only)
        return lock_drift_check(run->site, path, locked, lock_of_build(run->site), error);
    return lock_of_run(run->site, job, NULL, &run->lock, error) &&
           lock_drift_check(run->site, path, locked, run->lock, error);
}

static bool training_begin(const TrainerConfig *training, const StartPoint *start, const FolderLock *output,
                           Error *error)
{
    RunLock *run = training->context;
    if ((!run->lock && !lock_of_run(run->site, training->job, start, &run->lock, error)) ||
        !lock_save_in_run(run->site, folder_lock_current_path(run->site.pool, output), run->lock,
                          start->progress.step + 1, error))
        return false;
    signals_save_on_stop();
    report_start(training);
    return true;
}

static bool recipe_open(Pool *pool, const Settings *settings, Recipe *recipe, Error *error)
{
    if (!recipe_load(pool, settings->recipe, settings->overrides, recipe, error))
        return false;
    if (settings->fork)
        recipe->fork = settings->fork;
    if (settings->hardware)
        recipe->hardware = settings->hardware;
    return true;
}

static bool train(const Session *session, const void *untyped, Error *error)
{
    const Settings *settings = untyped;
    const World *world = session->world;
    if (settings->ranks && !settings->dry_run)
        return FAIL_INPUT(error, "--ranks goes with --dry-run; to train on %lld ranks, use mpirun -n %lld",
                          (long long)settings->ranks, (long long)settings->ranks);
    TrainJob *job = POOL_NEW(session->pool, TrainJob, 1);
    TrainPlan *plan = POOL_NEW(session->pool, TrainPlan, 1);
    RunLock run = {session_lock_site(session)};
    json_t *locked = NULL;
    if (!lock_option_read(session, settings->locked, &locked, error) ||
        !world_all_ok(world, recipe_open(session->pool, settings, &job->recipe, error), error))
        return false;
    World tokenizing = session_host_world(session);
    bool loaded = settings->dry_run && job->recipe.hardware
                      ? job_resolve_model_only(session->pool, session->log, world, job, error)
                      : job_resolve(session->pool, session->log, &tokenizing, job, error) &&
                            start_point_check_dropped_records(world, session->log, job, error) &&
                            start_point_keep_numerics(world, job, error);
    if (!loaded || (locked && !drift_check(&run, settings->locked, locked, job, error)) ||
        !resources_plan_training(session, (ResourceOverrides){settings->ranks, settings->memory}, job, plan, error))
        return false;
    if (settings->dry_run)
        return dry_run(session, settings, job, plan, error);

    TrainerConfig training = {.world = world,
                              .backend = session->backend,
                              .log = session->log,
                              .job = job,
                              .plan = plan,
                              .stop_after = settings->stop_after,
                              .on_start = training_begin,
                              .on_stage = report_stage,
                              .poll_request = signals_poll_request,
                              .context = &run};
    TrainOutcome outcome;
    if (!train_plan_check_fits(plan, job, error) || !training_check_kernels(session, job, plan, error) ||
        !trainer_run(session->pool, &training, &outcome, error))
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
        .options = options,
        .settings_size = sizeof(Settings),
        .needs_device = true,

        .run = train,
    };
    signals_begin();
    return program_main(&program, argc, argv);
}
