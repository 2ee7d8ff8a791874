/* Whatever an honest user may do to a run, no audit reports a fault. MINX_TEST_DRAWS lengthens the search. */
#include <signal.h>

#include "tests/launch/support/audit_fixture.h"

SHELL_SUITE(audit_histories);

typedef struct {
    Rng rng;
    json_t *recipe;
    const char *run;
    int64_t first_step; /* the earliest that the run can be replayed from */
    int64_t step;       /* the last that has been trained */
    int64_t steps;      /* in the curriculum */
    int files;          /* how many data files have been made */
    const char *log;    /* all recipes and commands so far, for a failure's message */
} History;

static int random_number(History *history, int min, int max)
{
    return (int)rng_integer(&history->rng, min, max);
}

static void key_set(History *history, const char *path, const char *key, json_t *value)
{
    json_t *object = path ? json_at(history->recipe, path) : history->recipe;
    if (value)
        json_object_set_new(object, key, value);
    else
        json_object_del(object, key);
}

static json_t *number_or_none(History *history, int max)
{
    return rng_one_in(&history->rng, 3) ? NULL : json_integer(random_number(history, 1, max));
}

/* Creates a file of random text or conversations, and returns its name. */
static json_t *file_create(History *history, bool is_chat)
{
    const char *name = pool_format(test_pool(), "data-%d.%s", history->files++, is_chat ? "jsonl" : "txt");
    const char *text = "";
    for (int lines = random_number(history, 12, 20); lines > 0; lines--)
        text = pool_format(test_pool(),
                           is_chat ? "%s{\"messages\": [{\"role\": \"user\", \"content\": \"q\"}, {\"role\": "
                                     "\"assistant\", \"content\": \"%d\"}]}\n"
                                   : "%sline %d\n",
                           text, random_number(history, 0, 999));
    text_put(name, text);
    return json_string(name);
}

static void source_add(History *history)
{
    json_t *sources = json_at(history->recipe, "data.sources");
    bool is_chat = rng_one_in(&history->rng, 3);
    enum { NO_VALIDATION, FRACTION, OWN_FILE };
    int kind = random_number(history, NO_VALIDATION, OWN_FILE);
    json_t *validation = NULL;
    if (kind == FRACTION)
        validation = json_real(0.3);
    else if (kind == OWN_FILE)
        validation = file_create(history, is_chat);
    json_t *path = file_create(history, is_chat);
    /* A random first letter puts the source, and so its held-out rows, before or after the others. */
    const char *name = pool_format(test_pool(), "%c%d", 'a' + random_number(history, 0, 25), history->files);
    json_object_set_new(sources, name, json_pack("{s:o,s:o*}", "path", path, "validation", validation));
}

static void stage_add(History *history)
{
    json_t *mixture = json_object();
    const char *name = NULL;
    json_t *source = NULL;
    json_object_foreach (json_at(history->recipe, "data.sources"), name, source)
        if (!json_object_size(mixture) || rng_one_in(&history->rng, 2))
            json_object_set_new(mixture, name, json_integer(random_number(history, 1, 3)));
    int steps = random_number(history, 1, 4);
    int length = random_number(history, 16, 24);
    int batch = random_number(history, 2, 4);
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

/* Makes random changes of every kind that a resume allows. */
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

static void command_run(History *history, const char *command)
{
    ShellRun run = shell_run("%s", command);
    history->log = pool_format(test_pool(), "%s\n%s", history->log, command);
    cr_assert_eq(run.status, 0, "%s\n%s%s", history->log, run.out, run.err);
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

static void training_start(History *history)
{
    static const char *const layouts[] = {"data", "tensor", "pipeline"};
    recipe_vary(history);
    history->step = random_number(history, (int)history->step + 1, (int)history->steps);
    ASSERT_OK(json_write("recipe.json", history->recipe, test_error()));
    history->log = pool_format(test_pool(), "%s\n%s", history->log, json_format(test_pool(), history->recipe, 0));
    bool has_two_ranks = rng_one_in(&history->rng, 6);
    command_run(history,
                pool_format(test_pool(), "%sminx-train recipe.json --threads 1 --set output=%s --stop-after %d %s",
                            has_two_ranks ? "mpirun -n 2 " : "", history->run, (int)history->step,
                            has_two_ranks
                                ? pool_format(test_pool(), "--set parallel.%s=2", layouts[random_number(history, 0, 2)])
                                : ""));
}

static void history_audit(History *history)
{
    int from =
        rng_one_in(&history->rng, 2) ? 0 : random_number(history, (int)history->first_step, (int)history->step - 1);
    command_run(history, pool_format(test_pool(), "minx-audit verify %s && minx-audit replay %s --threads 1 --from %d",
                                     history->run, history->run, from));
}

static void history_run(int64_t seed, int64_t *starts)
{
    History history = {
        .rng = rng_create("history", seed), .run = "run", .log = pool_format(test_pool(), "seed %d", (int)seed)};
    history.recipe =
        json_parse_or_fail("{\"seed\": 1, \"model\": {\"config\": {\"model_type\": \"llama\", \"vocab_size\": 600, "
                           "\"hidden_size\": 4, \"intermediate_size\": 4, \"num_hidden_layers\": 2, "
                           "\"num_attention_heads\": 2}}, \"curriculum\": [], \"eval\": {}, \"checkpoint\": {}, "
                           "\"parallel\": {}, \"data\": {\"sources\": {}, \"chat_template\": "
                           "\"{% for m in messages %}{{ m.role[0] }}{{ m.content }};{% endfor %}\"}}");
    if (rng_one_in(&history.rng, 3))
        key_set(&history, NULL, "tokenizer", json_string(SOURCE_FOLDER "/tests/fixtures/tokenizers/gpt2"));
    shell_ok("rm -rf run*");
    for (int left = random_number(&history, 2, 5); left > 0; left--) {
        *starts += 1;
        if (history.step && rng_one_in(&history.rng, 4))
            fork_begin(&history);
        training_start(&history);
        history_audit(&history);
    }
}

Test(audit_histories, resumes_forks_and_stages_leave_no_fault)
{
    int64_t starts = 0;
    for (int64_t seed = 0; seed < random_case_count(6); seed++) {
        Pool before = *test_pool();
        history_run(seed, &starts);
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
