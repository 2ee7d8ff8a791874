/* Cached decoding is the training forward pass. Runs on 6 ranks. */
#include <string.h>

#include "core/file.h"
#include "core/json.h"
#include "models/inference/engine.h"
#include "tests/ranks/check.h"
#include "tests/support/rig.h"

/* The prompt takes several passes, and the reply crosses a page. */
enum { PROMPT = 58, REPLY = 9, LENGTH = PROMPT + REPLY, OTHERS = 64 };

static const Problem problem = {{false, 83, 20, 37, 3, 6, 3, 6}, {1, LENGTH}, 5};

typedef struct {
    int32_t ids[LENGTH];
    float logprobs[LENGTH]; /* of the prompt's tokens too, if they were scored */
    int count;
    int64_t cached_tokens;
} Story;

static bool story_append(Request *request, const Sample *sample, bool of_prompt)
{
    Story *story = request->context;
    story->ids[story->count] = sample->token.id;
    story->logprobs[story->count++] = sample->token.logprob;
    return true;
}

static void story_end(Request *request, Ending ending)
{
    CHECK(ending == ENDING_LENGTH, "it ended with %d", ending);
    ((Story *)request->context)->cached_tokens = request->cached_tokens;
}

static void story_submit(Pool *pool, Engine *engine, Story *story, int prompt, bool scores)
{
    Request *request = POOL_NEW(pool, Request, 1);
    int32_t *ids = memcpy(POOL_NEW(pool, int32_t, prompt), story->ids, (size_t)prompt * sizeof(int32_t));
    Sampling sampling = {.repetition_penalty = 1.1, .temperature = 1.0, .top_p = 0.9, .seed = 7};
    *request = (Request){{ids, prompt}, REPLY, sampling, true, 0, scores, story_append, story_end, story};
    story->count = scores ? 1 : prompt;
    engine_submit(engine, request);
}

/* The story is told with its prompt scored, then again from the cache, and then last of a crowd that fills the cache.
 */
enum { SCORED, CACHED, CROWDED, TELLINGS };

static void stories_tell(const World *world, Layout layout, const char *path, int others, Story *stories)
{
    Pool pool = {0};
    World part = *world;
    part.size = (int)mesh_shape_ranks(layout.ranks);
    part.device_memory = GIB;
    if (world->rank >= part.size)
        return;
    Model model = test_model_build(&pool, problem.model);
    Backend *backend = NULL;
    layout.reversed = true;
    Placement place = layout_place(&pool, &part, &model, layout, &backend);
    ModelSource source = {0};
    Engine *engine = NULL;
    Error error;
    EngineLimits limits = {LENGTH, .cache_tokens = 144, .pass_tokens = 24};
    CHECK(checkpoint_open(&pool, path, &source.checkpoint, &error) &&
              engine_open(&pool, &(Log){0}, &part, &place, backend, &source, limits, &engine, &error),
          "%s", error.message);
    if (world->rank == 0) {
        story_submit(&pool, engine, &stories[SCORED], PROMPT, true);
        story_submit(&pool, engine, &stories[CACHED], PROMPT, false);
        for (int i = 0; i < others; i++) {
            Story *other = POOL_NEW(&pool, Story, 1);
            memcpy(other->ids, stories[CROWDED].ids + 1 + i % 30, 20 * sizeof(int32_t));
            story_submit(&pool, engine, other, 9 + i % 8, i % 5 == 0);
        }
        story_submit(&pool, engine, &stories[CROWDED], PROMPT, false);
        engine_stop(engine);
    }
    engine_run(engine);
    if (world->rank == 0) {
        EngineStatistics statistics = engine_statistics(engine);
        CHECK(stories[CACHED].cached_tokens == 48 && !statistics.pages_in_use, "%s", layout_describe(&pool, layout));
        CHECK(others < OTHERS || statistics.preemptions > 0, "%s", layout_describe(&pool, layout));
    }
    pool_free(&pool);
}

/* A batch with one counted target has that token's loss as its own. */
static void story_check_against_training(Rig *rig, const Story *story)
{
    memcpy(rig->batch.ids, story->ids, sizeof story->ids);
    for (int i = 1; i < LENGTH; i++) {
        for (int at = 0; at < LENGTH; at++)
            rig->batch.targets[at] = at + 1 == i ? story->ids[i] : IGNORED_TARGET;
        double loss = step_evaluate(&rig->state, &rig->executor, &rig->batch);
        CHECK(loss == -story->logprobs[i], "token %d: %a against %a", i, loss, -story->logprobs[i]);
    }
}

static bool replies_equal(const Story *a, const Story *b)
{
    bool equal = a->count == LENGTH && b->count == LENGTH;
    for (int i = PROMPT; i < LENGTH; i++)
        equal &= a->ids[i] == b->ids[i] && a->logprobs[i] == b->logprobs[i];
    return equal;
}

static void replies_have_the_training_losses_under_any_load_and_layout(const World *world, const char *folder)
{
    static const Layout layouts[] = {
        {.backend = TEST_REFERENCE},
        {.backend = TEST_AVX2},
        {.backend = TEST_DEFERRED},
        {{.tensor = 2}, .backend = TEST_NATIVE},
        {{.pipeline = 3}, .backend = TEST_DEFERRED},
        {{.data = 2, .pipeline = 2}, .backend = TEST_NATIVE},
        {{.tensor = 3, .pipeline = 2}, .backend = TEST_DEFERRED},
        {{.tensor = 2, .pipeline = 2}, .backend = TEST_CUDA_NCCL},
        {{.data = 2}, .backend = TEST_CUDA_MPI},
    };
    Pool pool = {0};
    Error error;
    Story first = {0};
    const char *path = path_join(&pool, folder, "checkpoint");
    Rig *rig = rig_open(&pool, world, problem, (Layout){.backend = TEST_NATIVE});
    if (rig) {
        rig_fill_batch(rig, 0);
        memcpy(first.ids, rig->batch.ids, sizeof first.ids);
        CHECK(checkpoint_save(&rig->world, rig->state.backend, rig->state.owned, (Assets){0},
                              json_own(&pool, json_object()), path, &error),
              "%s", error.message);
    }
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        Story stories[TELLINGS] = {first, first, first};
        world_max(world, 0);
        /* The emulator is slow. */
        stories_tell(world, layouts[i], path, i == 0 ? 0 : layouts[i].backend > TEST_DEFERRED ? 2 : OTHERS, stories);
        if (rig)
            story_check_against_training(rig, &stories[SCORED]);
        first = i == 0 ? stories[SCORED] : first;
        for (int telling = 0; rig && telling < TELLINGS; telling++)
            CHECK(replies_equal(&stories[telling], &first), "telling %d, %s", telling,
                  layout_describe(&pool, layouts[i]));
    }
    pool_free(&pool);
}

int main(void)
{
    static const RankTest tests[] = {RANK_TEST(replies_have_the_training_losses_under_any_load_and_layout)};
    return rank_tests_main(tests, COUNT_OF(tests));
}
