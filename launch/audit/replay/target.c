#include "launch/audit/replay/replay.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "core/math/random.h"
#include "data/cache/cache_folder.h"
#include "launch/audit/run_reader/manifest_checks.h"

enum { MAX_ATTEMPTS = 20 };

/* The steps that the metrics hold, and the time of those that were asked for. */
typedef struct {
    int64_t first, last;
    double seconds;
} Extent;

static Extent extent_find(const Replay *replay, int64_t after)
{
    Pool pool = {0};
    Extent extent = {0};
    MetricsReader lines;
    Error reported_with_the_first_step;
    int64_t to = replay->settings->to ? replay->settings->to : INT64_MAX;
    if (replay->session->world->rank == 0 &&
        metrics_reader_open(&pool, replay->run.metrics_path, &lines, &reported_with_the_first_step))
        while (extent.last < to && metrics_reader_seek(&lines, extent.last + 1)) {
            extent.first = extent.first ? extent.first : lines.step;
            extent.last = lines.step;
            extent.seconds += lines.step > after ? fmax(0.0, number_at(lines.line, "seconds")) : 0.0;
        }
    pool_free(&pool);
    world_broadcast(replay->session->world, 0, &extent, sizeof extent);
    return extent;
}

static bool overrides_touch(StringList overrides, const char *pattern)
{
    for (int i = 0; i < overrides.count; i++)
        if (fnmatch(pattern, overrides.items[i], FNM_EXTMATCH) == 0)
            return true;
    return false;
}

/* The run's machine, layout and token cache are not the auditor's. Its checkpoints carry its tokenizer. */
static StringList overrides_list(const Replay *replay, const RunCheckpoint *carrier)
{
    static const char *const always[] = {"data.cache=null", "hardware=null",
                                         "parallel={tensor: auto, pipeline: auto, context: auto}"};
    Pool *pool = replay->pool;
    StringList list = {0};
    for (int i = 0; i < COUNT_OF(always); i++)
        POOL_APPEND(pool, list.items, list.count, always[i]);
    for (int i = 0; i < replay->recorded_recipe.curriculum.count; i++)
        POOL_APPEND(pool, list.items, list.count, pool_format(pool, "curriculum.%d.parallel=null", i));
    if (carrier)
        POOL_APPEND(pool, list.items, list.count,
                    pool_format(pool, "tokenizer=%s", path_absolute(pool, carrier->folder)));
    for (int i = 0; i < replay->settings->overrides.count; i++)
        POOL_APPEND(pool, list.items, list.count, replay->settings->overrides.items[i]);
    return list;
}

static bool cache_check(Pool *pool, const char *run, const Dataset *data, Error *error)
{
    const char *cache =
        path_join(pool, path_resolve(pool, data->cache ? data->cache : cache_folder_default_path(pool)), "");
    const char *inside = path_join(pool, path_resolve(pool, run), "");
    return strncmp(cache, inside, strlen(inside)) != 0 ||
           FAIL_INPUT(error,
                      "the token cache %s lies in the run, which a replay leaves alone; use --set data.cache=FOLDER",
                      cache);
}

/* The newest checkpoint whose small files are whole, or NULL. A later one may have a template that earlier ones lack.
 */
static const RunCheckpoint *carrier_find(const RunReader *dossier)
{
    for (int i = dossier->count - 1; i >= 0; i--) {
        Pool pool = {0};
        Error named_when_passed;
        const RunCheckpoint *saved = run_checkpoint_load(&pool, &dossier->checkpoints[i]);
        bool is_whole = saved->manifest && run_checkpoint_open_model(&pool, saved, &(ModelSource){0}, &(ModelAssets){0},
                                                                     &named_when_passed);
        pool_free(&pool);
        if (is_whole)
            return &dossier->checkpoints[i];
    }
    return NULL;
}

/* `saved` is the checkpoint to start from, or NULL. */
static bool recipe_open(Replay *replay, const RunCheckpoint *saved, Error *error)
{
    const RunReader *dossier = &replay->run;
    StringList asked = replay->settings->overrides;
    Recipe *recipe = &replay->job.recipe;
    const RunCheckpoint *carrier = carrier_find(dossier);
    if (!file_check_regular(dossier->recipe_path, error) ||
        !recipe_load(replay->pool, dossier->recipe_path, (StringList){0}, &replay->recorded_recipe, error) ||
        !recipe_load(replay->pool, dossier->recipe_path, overrides_list(replay, carrier), recipe, error))
        return false;
    replay->overrides_layout = overrides_touch(asked, "?(curriculum[.[]*.)parallel[.=]*");
    replay->overrides_numerics = overrides_touch(asked, "numerics=*") && recipe->numerics != NUMERICS_AUTO;
    replay->overrides_validation = overrides_touch(asked, "eval@(.max_sequences=*|=*max_sequences*)");
    /* Training would fall back on its output's weights where `model.from` has gone. */
    recipe->output = "";
    if (carrier && (saved || recipe->fork))
        recipe->from = NULL;
    return cache_check(replay->pool, dossier->path, &recipe->data, error);
}

static bool job_open(Replay *replay, Error *error)
{
    const Session *session = replay->session;
    World tokenizing = session_host_world(session);
    if (job_resolve(replay->pool, session->log, &tokenizing, &replay->job, error))
        return true;
    const TrainJob *job = &replay->job;
    if (error->kind == ERROR_INPUT && job->recipe.from && !job->model.config)
        error_append(error, "; say where it is with --set model.from=MODEL, or start at a checkpoint with --from");
    else if (error->kind == ERROR_INPUT && strstr(error->message, "data."))
        error_append(error, "; if it has moved, say where with --set data.sources.NAME.path=PATH or the like");
    return false;
}

bool replay_target_start_at(Replay *replay, const RunCheckpoint *saved, Error *error)
{
    TrainCheckpoint *snapshot = POOL_NEW(replay->pool, TrainCheckpoint, 1);
    saved = run_checkpoint_load(replay->pool, saved);
    if (!world_all_ok(replay->session->world, saved->manifest || FAIL_INPUT(error, "%s", saved->error), error))
        return false;
    *snapshot = saved->train;
    replay->start =
        (StartPoint){.checkpoint = snapshot, .resumes = true, .progress = {saved->step, snapshot->diverged_in_a_row}};
    replay->start_name = saved->folder;
    return world_all_ok(replay->session->world,
                        train_checkpoint_data_positions(replay->pool, snapshot->origin, &replay->job.recipe.data,
                                                        &replay->start.progress.origin, error),
                        error);
}

/* The parent's run will do in place of its checkpoint. */
static bool parent_open(Replay *replay, TrainCheckpoint *parent, Error *error)
{
    const RunCheckpoint *newest = run_reader_latest(&replay->run);
    const json_t *recorded = newest ? json_object_get(newest->manifest, "forked_from") : NULL;
    const char *path = replay->job.recipe.fork;
    const char *within = run_checkpoint_path(replay->pool, path, count_at(recorded, "step"));
    int64_t step = replay->start.progress.step;
    if (!train_checkpoint_open(replay->pool, path_exists(within) ? within : path, parent, error))
        return false;
    if (json_is_object(recorded) && strcmp(parent->fingerprint, text_at(recorded, "fingerprint")) != 0)
        return FAIL_INPUT(error, "%s has the fingerprint %s, and the run was forked from %s", parent->stored.folder,
                          parent->fingerprint, text_at(recorded, "fingerprint"));
    return !step || step == parent->step ||
           FAIL_INPUT(error, "%s holds step %lld, and the run's metrics begin after step %lld", parent->stored.folder,
                      (long long)parent->step, (long long)step);
}

/* A source that a resume added starts at its beginning, even if the parent had one of that name. */
static void origin_follow_resumes(Replay *replay)
{
    const RunCheckpoint *newest = run_reader_latest(&replay->run);
    StringList names = replay->job.recipe.data.names;
    for (int i = 0; newest && i < names.count; i++) {
        const json_t *recorded = json_object_get(json_object_get(newest->manifest, "origin"), names.items[i]);
        bool was_added = count_at(recorded, "epoch") == 0 && count_at(recorded, "tokens") == 0 &&
                         !lineage_has_no_resume(newest, 0, newest->step);
        if (!recorded || was_added)
            replay->start.progress.origin[i] = (SourcePosition){0};
    }
}

/* As in training, a fork either goes on with its parent's steps or runs a whole curriculum after them. */
static bool start_fork(Replay *replay, Error *error)
{
    TrainCheckpoint *parent = replay->start.checkpoint = POOL_NEW(replay->pool, TrainCheckpoint, 1);
    TrainProgress *progress = &replay->start.progress;
    if (!parent_open(replay, parent, error)) {
        error_prefix(error, "the run is a fork, but ");
        error_append(error, "; say where its parent is with --set fork=CHECKPOINT, or start later with --from");
        return false;
    }
    replay->start_name = parent->stored.folder;
    if (!train_checkpoint_data_positions(replay->pool, progress->step ? parent->origin : parent->positions,
                                         &replay->job.recipe.data, &progress->origin, error))
        return false;
    origin_follow_resumes(replay);
    return true;
}

static bool steps_choose(Replay *replay, const RunCheckpoint *saved, Error *error)
{
    const ReplaySettings *settings = replay->settings;
    const RunCheckpoint *newest = run_reader_latest(&replay->run);
    Extent extent = extent_find(replay, saved ? saved->step : 0);
    int64_t last = max_i64(extent.last, newest ? newest->step : 0);
    int64_t start = saved ? saved->step : replay->recorded_recipe.fork ? max_i64(0, extent.first - 1) : 0;
    replay->start.progress.step = start;
    replay->first_step = start + 1;
    replay->recorded_seconds = extent.seconds;
    replay->last_step = settings->to ? settings->to : max_i64(1, last);
    if (last && settings->to > last)
        return FAIL_INPUT(error, "--to %lld lies beyond %s, which ends at step %lld", (long long)settings->to,
                          settings->run, (long long)last);
    if (settings->from >= replay->last_step)
        return FAIL_INPUT(error, "no step lies after --from %lld and up to step %lld; give a lower --from",
                          (long long)settings->from, (long long)replay->last_step);
    return start < replay->last_step ||
           FAIL_INPUT(error, "%s is a fork that begins after step %lld; replay its parent for earlier steps",
                      settings->run, (long long)start);
}

static bool subject_try(Replay *replay, Error *error)
{
    const World *world = replay->session->world;
    const RunReader *dossier = &replay->run;
    if (!world_all_ok(world, run_reader_open_run(replay->pool, replay->settings->run, &replay->run, error), error))
        return false;
    const RunCheckpoint *saved = NULL;
    uint64_t listing = 0;
    for (const RunCheckpoint *other = dossier->checkpoints; other < dossier->checkpoints + dossier->count; other++) {
        listing = random_bits(listing, 2 * (uint64_t)other->step + !other->error);
        if (other->step <= replay->settings->from && !other->error)
            saved = other;
    }
    int64_t seen = (int64_t)listing;
    if (world_max(world, seen) != world_min(world, seen))
        return FAIL_INPUT(error, "the ranks see different checkpoints in %s; they must all share that folder",
                          dossier->path);
    if (!world_all_ok(world, recipe_open(replay, saved, error), error) || !steps_choose(replay, saved, error) ||
        !job_open(replay, error))
        return false;
    if (saved)
        return replay_target_start_at(replay, saved, error);
    replay->start_name = replay->job.recipe.from ? replay->job.recipe.from : "the seed";
    return !replay->job.recipe.fork || world_all_ok(world, start_fork(replay, error), error);
}

/* Whether the checkpoints are others by now than when the dossier was opened. */
static bool run_has_moved(const Replay *replay)
{
    CheckpointList now;
    const CheckpointList *then = &replay->run.list;
    return replay->run.is_run && run_list_checkpoints(replay->pool, replay->run.path, &now, &(Error){0}) &&
           (now.count != then->count ||
            (now.count && memcmp(now.steps, then->steps, (size_t)now.count * sizeof *now.steps) != 0));
}

/* A run that goes on may prune a checkpoint while it is being opened. */
bool replay_target_open(Replay *replay, Error *error)
{
    Replay fresh = *replay;
    for (int attempt = 1; !subject_try(replay, error); attempt++) {
        if (attempt == MAX_ATTEMPTS || !world_max(replay->session->world, run_has_moved(replay)))
            return false;
        *replay = fresh;
    }
    replay->trusted_start = replay->start.checkpoint || replay->job.recipe.from ? replay->start_name : NULL;
    return true;
}
