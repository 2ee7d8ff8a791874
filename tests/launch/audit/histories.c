/* Whatever an honest user may do to a run, no audit reports a fault. MINX_TEST_DRAWS lengthens the search. */
#include <signal.h>

#include "tests/launch/support/audit_fixture.h"

SHELL_SUITE(audit_histories);

typedef struct {
    Rng rng;
    json_t *recipe;
    const char *run;
    int64_t first_step, step, steps; /* the first that it replays from, its last, and the curriculum's */
    int files;                       /* made so far */
    const char *story;
} History;

static int number_draw(History *history, int least, int most)
{
    return (int)rng_integer(&history->rng, least, most);
}

static void key_set(History *history, const char *path, const char *key, json_t *value)
{
    json_t *object = path ? json_at(history->recipe, path) : history->recipe;
    if (value)
        json_object_set_new(object, key, value);
    else
        json_object_del(object, key);
}

static json_t *number_or_none(History *history, int most)
{
    return rng_one_in(&history->rng, 3) ? NULL : json_integer(number_draw(history, 1, most));
}

/* A file of its own text, or of conversations. */
static json_t *file_create(History *history, bool chats)
{
    const char *name = pool_format(test_pool(), "data-%d.%s", history->files++, chats ? "jsonl" : "txt");
    const char *text = "";
    for (int lines = number_draw(history, 12, 20); lines > 0; lines--)
        text = pool_format(test_pool(),
                           chats ? "%s{\"messages\": [{\"role\": \"user\", \"content\": \"q\"}, {\"role\": "
                                   "\"assistant\", \"content\": \"%d\"}]}\n"
                                 : "%sline %d\n",
                           text, number_draw(history, 0, 999));
    text_put(name, text);
    return json_string(name);
}

static void source_add(History *history)
{
    json_t *sources = json_at(history->recipe, "data.sources");
    bool chats = rng_one_in(&history->rng, 3);
    int way = number_draw(history, 0, 2);
    json_t *validation = way == 0 ? NULL : way == 1 ? json_real(0.3) : file_create(history, chats);
    json_t *path = file_create(history, chats);
    /* Names sort either way, and so do the sources' held-out rows. */
    const char *name = pool_format(test_pool(), "%c%d", 'a' + number_draw(history, 0, 25), history->files);
    json_object_set_new(sources, name, json_pack("{s:o,s:o*}", "path", path, "validation", validation));
}

static void stage_add(History *history)
{
    json_t *mixture = json_object();
    const char *name = NULL;
    json_t *source = NULL;
    json_object_foreach (json_at(history->recipe, "data.sources"), name, source)
        if (!json_object_size(mixture) || rng_one_in(&history->rng, 2))
            json_object_set_new(mixture, name, json_integer(number_draw(history, 1, 3)));
    int steps = number_draw(history, 1, 4);
    int length = number_draw(history, 16, 24);
    int batch = number_draw(history, 2, 4);
    json_t *stage = json_pack("{s:i,s:i,s:i,s:f,s:o}", "steps", steps, "sequence_length", length, "batch_size", batch,
                              "learning_rate", 0.01, "mixture", mixture);
    if (rng_one_in(&history->rng, 4))
        json_object_set_new(stage, "model", json_pack("{s:{s:i}}", "rope_parameters", "rope_theta", 50000));
    json_array_append_new(json_at(history->recipe, "curriculum"), stage);
    history->steps += steps;
}

static void held_out_replace(History *history)
{
    const char *name = NULL;
    json_t *source = NULL;
    json_object_foreach (json_at(history->recipe, "data.sources"), name, source)
        if (json_is_string(json_object_get(source, "validation")) && rng_one_in(&history->rng, 3))
            json_object_set_new(source, "validation",
                                rng_one_in(&history->rng, 3) ? json_integer(0) : file_create(history, false));
}

/* All that a resume allows. */
static void recipe_vary(History *history)
{
    json_t *stages = json_at(history->recipe, "curriculum");
    json_t *length = json_object_get(json_array_get(stages, json_array_size(stages) - 1), "steps");
    if (length && rng_one_in(&history->rng, 3)) {
        json_integer_set(length, json_integer_value(length) + 2);
        history->steps += 2;
    }
    held_out_replace(history);
    if (!length || rng_one_in(&history->rng, 2))
        source_add(history);
    while (history->steps <= history->step || rng_one_in(&history->rng, 3))
        stage_add(history);
    key_set(history, "eval", "every", number_or_none(history, 3));
    key_set(history, "eval", "max_sequences", number_or_none(history, 4));
    key_set(history, "checkpoint", "every", number_or_none(history, 3));
    key_set(history, "checkpoint", "keep", number_or_none(history, 2));
    key_set(history, "parallel", "micro_batch", number_or_none(history, 2));
    key_set(history, "model.config", "eos_token_id", number_or_none(history, 9));
}

static void story_add(History *history, const char *command)
{
    ShellRun run = shell_run("%s", command);
    history->story = pool_format(test_pool(), "%s\n%s", history->story, command);
    cr_assert_eq(run.status, 0, "%s\n%s%s", history->story, run.out, run.err);
}

static void fork_begin(History *history)
{
    key_set(history, NULL, "fork", json_string(history->run));
    history->run = pool_format(test_pool(), "%s-fork", history->run);
    /* With another seed, the whole curriculum runs again. */
    if (rng_one_in(&history->rng, 2)) {
        key_set(history, NULL, "seed", json_integer(INTEGER_AT(history->recipe, "seed") + 1));
        history->step = 0;
    }
    history->first_step = history->step;
}

static void start_take(History *history)
{
    static const char *const layouts[] = {"data", "tensor", "pipeline"};
    recipe_vary(history);
    history->step = number_draw(history, (int)history->step + 1, (int)history->steps);
    ASSERT_OK(json_write("recipe.json", history->recipe, test_error()));
    history->story = pool_format(test_pool(), "%s\n%s", history->story, json_format(test_pool(), history->recipe, 0));
    bool is_shared = rng_one_in(&history->rng, 6);
    story_add(history,
              pool_format(test_pool(), "%sminx-train recipe.json --threads 1 --set output=%s --stop-after %d %s",
                          is_shared ? "mpirun -n 2 " : "", history->run, (int)history->step,
                          is_shared
                              ? pool_format(test_pool(), "--set parallel.%s=2", layouts[number_draw(history, 0, 2)])
                              : ""));
}

static void history_audit(History *history)
{
    int from =
        rng_one_in(&history->rng, 2) ? 0 : number_draw(history, (int)history->first_step, (int)history->step - 1);
    story_add(history, pool_format(test_pool(), "minx-audit verify %s && minx-audit replay %s --threads 1 --from %d",
                                   history->run, history->run, from));
}

static void history_live(int64_t seed, int64_t *starts)
{
    History history = {
        .rng = rng_create("history", seed), .run = "run", .story = pool_format(test_pool(), "seed %d", (int)seed)};
    history.recipe =
        json_parse_or_fail("{\"seed\": 1, \"model\": {\"config\": {\"model_type\": \"llama\", \"vocab_size\": 600, "
                           "\"hidden_size\": 4, \"intermediate_size\": 4, \"num_hidden_layers\": 2, "
                           "\"num_attention_heads\": 2}}, \"curriculum\": [], \"eval\": {}, \"checkpoint\": {}, "
                           "\"parallel\": {}, \"data\": {\"sources\": {}, \"chat_template\": "
                           "\"{% for m in messages %}{{ m.role[0] }}{{ m.content }};{% endfor %}\"}}");
    if (rng_one_in(&history.rng, 3))
        key_set(&history, NULL, "tokenizer", json_string(SOURCE_FOLDER "/tests/fixtures/tokenizers/gpt2"));
    shell_ok("rm -rf run*");
    for (int left = number_draw(&history, 2, 5); left > 0; left--, ++*starts) {
        if (history.step && rng_one_in(&history.rng, 4))
            fork_begin(&history);
        start_take(&history);
        history_audit(&history);
    }
}

Test(audit_histories, resumes_forks_and_stages_leave_no_fault)
{
    int64_t starts = 0;
    for (int64_t seed = 0; seed < random_case_count(6); seed++) {
        Pool before = *test_pool();
        history_live(seed, &starts);
        pool_rewind(test_pool(), before);
    }
    cr_log_info("%d histories, audited after each of their %d starts", (int)random_case_count(6), (int)starts);
}

#define ENDLESS TRAIN "--threads 1 --set curriculum.1.steps=100000 --set 'checkpoint={every: 1, keep: 1}' "

Test(audit_histories, a_run_that_prunes_meanwhile_or_is_killed_has_no_fault)
{
    int64_t rounds = ceil_div(random_case_count(10), 10);
    int pruned = 0;
    for (int64_t round = 0; round < rounds; round++) {
        shell_ok("rm -rf run");
        ShellRun run = shell_start("exec " ENDLESS);
        file_wait(STEP_6 "/manifest.json");
        for (int i = 0; i < 10; i++) {
            const char *command = i == 1 ? "replay run --threads 1" : "verify run";
            pruned += strstr(coverage_text(audit_json(0, command), "not_checked"), "pruned meanwhile") != NULL;
        }
        kill(run.process, SIGKILL);
        shell_finish(&run);
        audit_json(0, "verify run");
        audit_json(0, "replay run --threads 1");
    }
    cr_log_info("%d audits of a run under way, of which %d met a pruning", (int)(10 * rounds), pruned);
}
