#include "models/training/planner/search.h"

#include <stdlib.h>
#include <string.h>

#include "core/number.h"
#include "models/training/planner/layouts.h"

/* Projecting is cheap and measuring memory is not, so all are ranked by time and measured only when their turn comes.
 */
typedef struct Candidate {
    const TrainLayout *arrangement;
    struct Candidate *smallest; /* of its ladder */
    StepTime time;
    TrainMemory *memory; /* for each place in the pipeline; NULL until it is measured */
    int64_t peak;        /* if it does not fit, what the first rank to overflow needs */
} Candidate;

typedef struct {
    Pool *pool;
    const World *world;
    const PlannerInput *setting;
    Candidate **ranking;
    int count;
} Search;

static int candidates_order(const void *left, const void *right)
{
    const Candidate *a = *(Candidate *const *)left;
    const Candidate *b = *(Candidate *const *)right;
    double difference = step_time_total(&a->time) - step_time_total(&b->time);
    return difference != 0.0 ? (difference > 0.0) - (difference < 0.0) : (a > b) - (a < b);
}

static void candidates_rank(Search *search, LayoutFamilies ladders)
{
    Pool *pool = search->pool;
    UnitCostCache efforts = {pool, search->setting};
    int count = 0;
    for (int i = 0; i < ladders.count; i++)
        count += ladders.items[i].count;
    Candidate *next = POOL_NEW(pool, Candidate, count);
    search->ranking = POOL_NEW(pool, Candidate *, count);
    for (const LayoutFamily *ladder = ladders.items; ladder < ladders.items + ladders.count; ladder++) {
        Candidate *smallest = next + ladder->count - 1;
        for (int i = 0; i < ladder->count; i++, next++) {
            *next = (Candidate){&ladder->items[i], smallest, cost_model_step_time(&efforts, &ladder->items[i])};
            search->ranking[search->count++] = next;
        }
    }
    qsort((void *)search->ranking, (size_t)count, sizeof(Candidate *), candidates_order);
}

/* Collective. It stops at the first rank that needs more than `enough`. */
static void candidate_measure(const Search *search, Candidate *candidate, int64_t enough)
{
    int64_t places = candidate->arrangement->parallel.mesh.pipeline;
    int64_t peak = 0;
    candidate->memory = POOL_NEW(search->pool, TrainMemory, places);
    for (int index = 0; index < places && peak <= enough; index++) {
        candidate->memory[index] = train_memory_measure(search->setting, candidate->arrangement, index, enough);
        peak = max_i64(peak, train_memory_total(&candidate->memory[index]));
    }
    candidate->peak = world_max(search->world, peak);
}

static bool candidate_fits(const Search *search, Candidate *candidate)
{
    int64_t limit = search->setting->resources->memory;
    if (candidate->smallest != candidate && !candidate_fits(search, candidate->smallest))
        return false;
    if (!candidate->memory)
        candidate_measure(search, candidate, limit);
    return candidate->peak <= limit;
}

static int64_t key_value(const Field *key, const ParallelConfig *parallel)
{
    const void *value = (const char *)parallel + key->offset;
    return key->type == FIELD_CHOICE ? *(const int *)value : *(const int64_t *)value;
}

/* The fastest that fits, or else the smallest. Given a key, only of those that differ in it from `other`; then NULL if
 * there are none. */
static Candidate *best_find(const Search *search, const Field *key, const ParallelConfig *other)
{
    Candidate *smallest = NULL;
    for (int i = 0; i < search->count; i++) {
        Candidate *candidate = search->ranking[i];
        if (key && key_value(key, &candidate->arrangement->parallel) == key_value(key, other))
            continue;
        if (candidate_fits(search, candidate))
            return candidate;
        if (candidate->memory && (!smallest || candidate->peak < smallest->peak))
            smallest = candidate;
    }
    return smallest;
}

static const char *key_text(Pool *pool, const Field *key, const ParallelConfig *parallel)
{
    int64_t value = key_value(key, parallel);
    return key->type == FIELD_CHOICE ? key->choices[value] : pool_format(pool, "%lld", (long long)value);
}

/* Sets the choice against the best arrangement with another value. */
static void reason_add(Pool *pool, const Search *search, const Candidate *chosen, const Field *key, StringList *reasons)
{
    const ParallelConfig *parallel = &chosen->arrangement->parallel;
    const Candidate *rival = best_find(search, key, parallel);
    if (!rival)
        return;
    double longer = 100.0 * (step_time_total(&rival->time) / step_time_total(&chosen->time) - 1.0);
    const char *why = rival->peak > search->setting->resources->memory
                          ? pool_format(pool, "needs at least %s a rank", number_format_size(rival->peak).text)
                          : pool_format(pool, "is projected to take %.1f%% longer", longer);
    const char *reason = pool_format(pool, "%s %s, not %s: that %s", key->key, key_text(pool, key, parallel),
                                     key_text(pool, key, &rival->arrangement->parallel), why);
    POOL_APPEND(pool, reasons->items, reasons->count, reason);
}

bool layout_search(Pool *pool, const World *world, const PlannerInput *setting, CurriculumStagePlan *plan, Error *error)
{
    Pool scratch = {0};
    LayoutFamilies ladders;
    if (!layouts_enumerate(&scratch, setting, &ladders, error)) {
        pool_free(&scratch);
        return false;
    }
    Search search = {&scratch, world, setting};
    candidates_rank(&search, ladders);
    Candidate *chosen = best_find(&search, NULL, NULL);
    if (chosen->peak > setting->resources->memory)
        candidate_measure(&search, chosen, INT64_MAX);
    int64_t places = chosen->arrangement->parallel.mesh.pipeline;
    *plan = (CurriculumStagePlan){.layout = *chosen->arrangement,
                                  .memory = POOL_NEW(pool, TrainMemory, places),
                                  .peak_bytes = chosen->peak,
                                  .time = chosen->time};
    memcpy(plan->memory, chosen->memory, (size_t)places * sizeof *plan->memory);

    ParallelConfig asked = recipe_parallel(setting->recipe, setting->stage);
    for (const Field *key = parallel_fields; key->key && plan->peak_bytes <= setting->resources->memory; key++)
        if (key_value(key, &asked) == AUTOMATIC)
            reason_add(pool, &search, chosen, key, &plan->reasons);
    pool_free(&scratch);
    return true;
}
