/* Cached decoding is the training forward pass. Runs on 6 ranks. */
#include <string.h>

#include "core/file.h"
#include "core/json.h"
#include "models/inference/decoder.h"
#include "models/inference/sampling.h"
#include "tests/ranks/check.h"
#include "tests/support/rig.h"

/* The prompt takes two chunks, and the reply crosses a page. */
enum { PROMPT = DECODER_CHUNK + 10, REPLY = 9 };

static const Problem problem = {{false, 83, 20, 37, 3, 6, 3, 6}, {1, PROMPT + REPLY}, 5};

typedef struct {
    int32_t ids[PROMPT + REPLY];
    float logprobs[REPLY];
} Story;

static void story_continue(const World *world, Layout layout, const char *path, Story *story)
{
    Pool pool = {0};
    World part = *world;
    part.size = (int)mesh_shape_ranks(layout.ranks);
    if (world->rank < part.size) {
        Model model = test_model_build(&pool, problem.model);
        Backend *backend = NULL;
        Placement place = layout_place(&pool, &part, &model, layout, &backend);
        Decoder decoder;
        ModelSource source = {0};
        Error error;
        CHECK(decoder_open(&pool, &part, &place, backend, (DecoderPlan){PROMPT + REPLY}, &decoder, &error) &&
                  checkpoint_open(&pool, path, &source.checkpoint, &error) &&
                  decoder_load(&pool, &(Log){0}, &decoder, &source, &error),
              "%s", error.message);
        float *scratch = POOL_NEW(&pool, float, model.vocabulary);
        for (int i = 0; i < REPLY; i++) {
            Tokens fresh = i ? (Tokens){&story->ids[PROMPT + i - 1], 1} : (Tokens){story->ids, PROMPT};
            Sample sample = sampling_draw(&(Sampling){1.0, 7}, &model, decoder_feed(&decoder, fresh), i, scratch);
            story->ids[PROMPT + i] = sample.id;
            story->logprobs[i] = sample.logprob;
        }
        pool_free(&pool);
    }
    world_broadcast(world, 0, story, sizeof *story);
}

/* A batch with one counted target has that token's loss as its own. */
static void story_check_against_training(Rig *rig, const Story *story)
{
    memcpy(rig->batch.ids, story->ids, sizeof story->ids);
    for (int i = 0; i < REPLY; i++) {
        for (int at = 0; at < PROMPT + REPLY; at++)
            rig->batch.targets[at] = at + 1 == PROMPT + i ? story->ids[at + 1] : IGNORED_TARGET;
        double loss = step_evaluate(&rig->state, &rig->executor, &rig->batch);
        CHECK(loss == -story->logprobs[i], "token %d: %a against %a", i, loss, -story->logprobs[i]);
    }
}

static void decoding_gives_the_training_losses_in_every_layout(const World *world, const char *folder)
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
    world_broadcast(world, 0, &first, sizeof first);
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        Story story = first;
        story_continue(world, layouts[i], path, &story);
        if (rig)
            story_check_against_training(rig, &story);
        first = i == 0 ? story : first;
        CHECK(memcmp(story.ids, first.ids, sizeof story.ids) == 0, "%s", layout_describe(&pool, layouts[i]));
    }
    pool_free(&pool);
}

int main(void)
{
    static const RankTest tests[] = {RANK_TEST(decoding_gives_the_training_losses_in_every_layout)};
    return rank_tests_main(tests, COUNT_OF(tests));
}
