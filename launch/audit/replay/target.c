/* Finds the replay's target: the run, its recipe with the auditor's overrides, the steps, and the state to start
 * from. */
#include "launch/audit/replay/replay.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "core/math/random.h"
#include "data/cache/cache_folder.h"
#include "launch/audit/run_reader/manifest_checks.h"

enum { MAX_ATTEMPTS = 20 };

/* The first and last step in the metrics, and the run's figures for the steps to replay. */
typedef struct {
    int64_t first, last;
    int64_t post_training_tokens;
    double seconds;
} MetricsExtent;

/* Rank 0 reads the metrics for all. If they cannot be opened, the first step reports that. */
static MetricsExtent extent_find(const Replay *replay, int64_t after)
{
    Pool pool = {0};
    MetricsExtent extent = {0};
    MetricsReader metrics;
    const World *world = replay->session->world;
    int64_t to = replay->settings->to ? replay->settings->to : INT64_MAX;
    bool is_open = world->rank == 0 && metrics_reader_open(&pool, replay->run.metrics_path, &metrics, &(Error){0});
    while (is_open && extent.last < to && metrics_reader_seek(&metrics, extent.last + 1)) {
        if (!extent.first)
            extent.first = metrics.step;
        extent.last = metrics.step;
        if (metrics.step <= after)
            continue;
        extent.seconds += fmax(0.0, number_at(metrics.line, "seconds"));
        if (json_object_get(metrics.line, "objective"))
            extent.post_training_tokens += min_i64(max_i64(0, count_at(metrics.line, "tokens")), INT32_MAX);
    }
    pool_free(&pool);
    world_broadcast(world, 0, &extent, sizeof extent);
    return extent;
}

static bool overrides_touch(StringList overrides, const char *pattern)
{
    for (int i = 0; i < overrides.count; i++)
        if (fnmatch(pattern, overrides.items[i], FNM_EXTMATCH) == 0)
            return true;
    return false;
}

/* Drops the run's hardware, layout and token cache, which are not the auditor's, and takes the tokenizer from a
 * checkpoint. The auditor's own overrides come last. */
static StringList overrides_list(const Replay *replay, const RunCheckpoint *tokenizer_checkpoint, bool needs_from)
{
    static const char *const always[] = {"data.cache=null", "data.from_cache=null", "hardware=null",
                                         "parallel={tensor: auto, pipeline: auto, context: auto}"};
    Pool *pool = replay->pool;
    StringList list = {0};
    for (int i = 0; i < COUNT_OF(always); i++)
        POOL_APPEND(pool, list.items, list.count, always[i]);
    for (int i = 0; i < replay->recorded_recipe.curriculum.count; i++)
        POOL_APPEND(pool, list.items, list.count, pool_format(pool, "curriculum.%d.parallel=null", i));
    if (tokenizer_checkpoint)
        POOL_APPEND(pool, list.items, list.count,
                    pool_format(pool, "tokenizer=%s", path_absolute(pool, tokenizer_checkpoint->folder)));
    /* A LoRA run always needs its base, which its own checkpoint leads to. */
    if (!needs_from && replay->recorded_recipe.lora)
        POOL_APPEND(pool, list.items, list.count,
                    pool_format(pool, "model.from=%s", path_absolute(pool, tokenizer_checkpoint->folder)));
    for (int i = 0; i < replay->settings->overrides.count; i++)
        POOL_APPEND(pool, list.items, list.count, replay->settings->overrides.items[i]);
    return list;
}

static bool cache_check(Pool *pool, const char *run_path, const Dataset *data, Error *error)
{
    const char *cache =
        path_join(pool, path_resolve(pool, data->cache ? data->cache : cache_folder_default_path(pool)), "");
    const char *inside = path_join(pool, path_resolve(pool, run_path), "");
    return strncmp(cache, inside, strlen(inside)) != 0 ||
           FAIL_INPUT(error,
                      "the token cache %s lies in the run, which a replay leaves alone; use --set data.cache=FOLDER",
                      cache);
}

/* Returns the latest checkpoint whose assets are intact, or NULL. A later one may have a chat template that earlier
 * ones lack. Damage is reported when the replay passes the checkpoint. */
static const RunCheckpoint *tokenizer_checkpoint_find(const RunReader *run)
{
    for (int i = run->count - 1; i >= 0; i--) {
        Pool pool = {0};
        Error ignored;
        const RunCheckpoint *checkpoint = run_checkpoint_load(&pool, &run->checkpoints[i]);
        bool is_intact = checkpoint->manifest &&
                         run_checkpoint_open_model(&pool, checkpoint, &(ModelSource){0}, &(ModelAssets){0}, &ignored);
        pool_free(&pool);
        if (is_intact)
            return &run->checkpoints[i];
    }
    return NULL;
}

/* `checkpoint` is the checkpoint to start from, or NULL. */
static bool recipe_open(Replay *replay, const RunCheckpoint *checkpoint, Error *error)
{
    const RunReader *run = &replay->run;
    StringList overrides = replay->settings->overrides;
    Recipe *recipe = &replay->job.recipe;
    const RunCheckpoint *tokenizer_checkpoint = tokenizer_checkpoint_find(run);
    if (!file_check_regular(run->recipe_path, error) ||
        !recipe_load(replay->pool, run->recipe_path, (StringList){0}, &replay->recorded_recipe, error))
        return false;
    /* Only the tokenizer from before the run tells which of the added tokens were new. */
    const Recipe *recorded = &replay->recorded_recipe;
    if (recorded->add_tokens.count && recorded->from && !recorded->fork && !checkpoint)
        tokenizer_checkpoint = NULL;
    /* A replay that starts from a checkpoint, and has the run's tokenizer, does not need the pretrained model. */
    bool needs_from = !tokenizer_checkpoint || !(checkpoint || recorded->fork);
    if (!recipe_load(replay->pool, run->recipe_path, overrides_list(replay, tokenizer_checkpoint, needs_from), recipe,
                     error))
        return false;
    const RunCheckpoint *latest = run_reader_latest(run);
    if (recorded->lora && latest)
        replay->job.base_recorded_in = &latest->train.stored;
    replay->overrides_layout = overrides_touch(overrides, "?(curriculum[.[]*.)parallel[.=]*");
    replay->overrides_numerics = overrides_touch(overrides, "numerics=*") && recipe->numerics != NUMERICS_AUTO;
    replay->overrides_validation = overrides_touch(overrides, "eval@(.max_sequences=*|=*max_sequences*)");
    /* Training would fall back on its output's weights where `model.from` has gone. */
    recipe->output = "";
    if (!needs_from && !recorded->lora)
        recipe->from = NULL;
    return cache_check(replay->pool, run->path, &recipe->data, error);
}

static bool job_open(Replay *replay, Error *error)
{
    const Session *session = replay->session;
    World tokenizing = session_host_world(session);
    const RunCheckpoint *latest = run_reader_latest(&replay->run);
    const json_t *record = latest ? latest->manifest : replay->run.lock;
    replay->job.recipe.data.recorded = record ? json_object_get(record, "data") : json_null();
    if (job_resolve(replay->pool, session->log, &tokenizing, &replay->job, error))
        return true;
    const TrainJob *job = &replay->job;
    if (error->kind == ERROR_INPUT && job->recipe.from && !job->model.config && !job->recipe.lora)
        error_append(error, "; say where it is with --set model.from=MODEL, or start at a checkpoint with --from");
    else if (error->kind == ERROR_INPUT && strstr(error->message, "data."))
        error_append(error, "; if it has moved, say where with --set data.sources.NAME.path=PATH or the like");
    return false;
}

bool replay_target_start_at(Replay *replay, const RunCheckpoint *checkpoint, Error *error)
{
    TrainCheckpoint *train = POOL_NEW(replay->pool, TrainCheckpoint, 1);
    checkpoint = run_checkpoint_load(replay->pool, checkpoint);
    if (!world_all_ok(replay->session->world, checkpoint->manifest || FAIL_INPUT(error, "%s", checkpoint->error),
                      error))
        return false;
    *train = checkpoint->train;
    replay->start = (StartPoint){.checkpoint = train,
                                 .resumes = true,
                                 .progress = {checkpoint->step, train->diverged_in_a_row, train->post_training_tokens}};
    replay->start_name = checkpoint->folder;
    return world_all_ok(replay->session->world,
                        train_checkpoint_data_positions(replay->pool, train->origin, &replay->job.recipe.data,
                                                        &replay->start.progress.origin, error),
                        error);
}

/* Opens the checkpoint that the run was forked from. The recipe's `fork` may also name that checkpoint's run. */
static bool parent_open(Replay *replay, TrainCheckpoint *parent, Error *error)
{
    const RunCheckpoint *latest = run_reader_latest(&replay->run);
    const json_t *recorded = latest ? json_object_get(latest->manifest, "forked_from") : NULL;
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
static void added_sources_reset(Replay *replay)
{
    const RunCheckpoint *latest = run_reader_latest(&replay->run);
    StringList names = replay->job.recipe.data.names;
    for (int i = 0; latest && i < names.count; i++) {
        const json_t *recorded = json_object_get(json_object_get(latest->manifest, "origin"), names.items[i]);
        bool was_added = count_at(recorded, "epoch") == 0 && count_at(recorded, "tokens") == 0 &&
                         !lineage_has_no_resume(latest, 0, latest->step);
        if (!recorded || was_added)
            replay->start.progress.origin[i] = (SourcePosition){0};
    }
}

/* As in training, a fork either goes on with its parent's steps or runs a whole curriculum after them. */
static bool start_fork(Replay *replay, Error *error)
{
    TrainCheckpoint *parent = POOL_NEW(replay->pool, TrainCheckpoint, 1);
    replay->start.checkpoint = parent;
    TrainProgress *progress = &replay->start.progress;
    if (!parent_open(replay, parent, error)) {
        error_prefix(error, "the run is a fork, but ");
        error_append(error, "; say where its parent is with --set fork=CHECKPOINT, or start later with --from");
        return false;
    }
    replay->start_name = parent->stored.folder;
    if (progress->step)
        progress->post_training_tokens = parent->post_training_tokens;
    if (!train_checkpoint_data_positions(replay->pool, progress->step ? parent->origin : parent->positions,
                                         &replay->job.recipe.data, &progress->origin, error))
        return false;
    added_sources_reset(replay);
    return true;
}

static bool steps_choose(Replay *replay, const RunCheckpoint *checkpoint, Error *error)
{
    const ReplaySettings *settings = replay->settings;
    const RunCheckpoint *latest = run_reader_latest(&replay->run);
    MetricsExtent extent = extent_find(replay, checkpoint ? checkpoint->step : 0);
    int64_t last = max_i64(extent.last, latest ? latest->step : 0);
    int64_t start = 0;
    if (checkpoint)
        start = checkpoint->step;
    else if (replay->recorded_recipe.fork)
        start = max_i64(0, extent.first - 1);
    replay->start.progress.step = start;
    replay->first_step = start + 1;
    replay->recorded_seconds = extent.seconds;
    replay->post_training_tokens = extent.post_training_tokens;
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

static bool target_try_open(Replay *replay, Error *error)
{
    const World *world = replay->session->world;
    const RunReader *run = &replay->run;
    if (!world_all_ok(world, run_reader_open_run(replay->pool, replay->settings->run, &replay->run, error), error))
        return false;
    const RunCheckpoint *checkpoint = NULL;
    uint64_t listing_hash = 0;
    for (const RunCheckpoint *other = run->checkpoints; other < run->checkpoints + run->count; other++) {
        listing_hash = random_bits(listing_hash, 2 * (uint64_t)other->step + (other->error ? 0 : 1));
        if (other->step <= replay->settings->from && !other->error)
            checkpoint = other;
    }
    int64_t seen = (int64_t)listing_hash;
    if (world_max(world, seen) != world_min(world, seen))
        return FAIL_INPUT(error, "the ranks see different checkpoints in %s; they must all share that folder",
                          run->path);
    if (!world_all_ok(world, recipe_open(replay, checkpoint, error), error) ||
        !steps_choose(replay, checkpoint, error) || !job_open(replay, error))
        return false;
    if (checkpoint)
        return replay_target_start_at(replay, checkpoint, error);
    replay->start_name = replay->job.recipe.from ? replay->job.recipe.from : "the seed";
    return !replay->job.recipe.fork || world_all_ok(world, start_fork(replay, error), error);
}

/* Returns whether the run has saved or pruned a checkpoint since it was opened. */
static bool checkpoints_have_changed(const Replay *replay)
{
    CheckpointList now;
    const CheckpointList *then = &replay->run.list;
    return replay->run.is_run && run_list_checkpoints(replay->pool, replay->run.path, &now, &(Error){0}) &&
           (now.count != then->count ||
            (now.count && memcmp(now.steps, then->steps, (size_t)now.count * sizeof *now.steps) != 0));
}

/* A run that is still training may prune a checkpoint while it is being opened, so that is tried again. */
bool replay_target_open(Replay *replay, Error *error)
{
    Replay fresh = *replay;
    for (int attempt = 1; !target_try_open(replay, error); attempt++) {
        if (attempt == MAX_ATTEMPTS || !world_max(replay->session->world, checkpoints_have_changed(replay)))
            return false;
        *replay = fresh;
    }
    replay->trusted_start = replay->start.checkpoint || replay->job.recipe.from ? replay->start_name : NULL;
    return true;
}
