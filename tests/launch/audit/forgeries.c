/* A forger changes one stored thing and restores every digest, and verify or replay must still name it. MINX_TEST_DRAWS
 * lengthens the search. */
#include <math.h>

#include "core/text.h"
#include "tests/launch/support/forgery.h"

SHELL_SUITE(audit_forgeries);

#define UNTIED TRAIN "--threads 1 --set model.config.tie_word_embeddings=false --set 'checkpoint={every: 2, keep: 9}' "

static void head_zero(const char *checkpoint)
{
    ForgedShard head = forged_shard_read(checkpoint, "weights/lm_head.weight");
    memset(head.values, 0, (size_t)(head.rows * head.columns) * sizeof(float));
    fingerprint_restore(checkpoint, forged_shard_write(head));
    digests_restore("run");
}

Test(audit_forgeries, a_zeroed_head_under_the_right_fingerprint_passes_verify_but_not_a_replay)
{
    shell_ok(UNTIED);
    head_zero(STEP_10);
    EXPECT_CONTAINS(coverage_text(audit_json(0, "verify run"), "not_checked"), "that training gave these weights");
    ShellRun run = shell_run("minx-audit replay run");
    cr_expect_eq(run.status, 1);
    EXPECT_CONTAINS(run.out, "differs: the checkpoint of step 10\nCause: " STEP_10
                             " has 0 in row 0, column 0 of weights/lm_head.weight");
    EXPECT_CONTAINS(run.out, "the checkpoints of steps 2, 4, 6 and 8: every weight");
    /* Only the pipeline's last stage holds the head. */
    run = shell_run("mpirun -n 2 minx-audit replay run --from 8 --set parallel.pipeline=2 --json");
    EXPECT_CONTAINS(TEXT_AT(json_parse_or_fail(run.out), "reasons.0"), "weights/lm_head.weight");
}

/* The embedding has 2.4 million floats, so that one of the replay's chunks ends inside it. */
Test(audit_forgeries, the_last_element_of_a_large_tensor_is_compared)
{
    shell_ok(TRAIN "--stop-after 1 --set model.config.vocab_size=200000 --set curriculum.0.batch_size=1 "
                   "--set curriculum.0.sequence_length=2");
    ForgedShard shard = forged_shard_read(checkpoint_at("run", 1), "weights/model.embed_tokens.weight");
    shard.values[shard.rows * shard.columns - 1] = 1.0f;
    fingerprint_restore(checkpoint_at("run", 1), forged_shard_write(shard));
    digests_restore("run");
    EXPECT_CONTAINS(TEXT_AT(audit_json(1, "replay run"), "reasons.0"), "has 1 in row 199999, column 11");
}

typedef struct {
    Rng rng;
    int64_t step;           /* of the checkpoint to forge */
    const char *checkpoint; /* its folder */
    const char *edit;       /* what was done, for a failure's message */
    const char *names[2];   /* a verdict must mention one of these */
} Forgery;

#define RANDOM_ITEM(forgery, items) (items)[rng_integer(&(forgery)->rng, 0, COUNT_OF(items) - 1)]

static void tensor_forge(Forgery *forgery)
{
    static const char *const groups[] = {"weights", "first_moment", "second_moment"};
    static const char *const names[] = {"model.norm.weight", "model.layers.1.mlp.down_proj.weight",
                                        "model.layers.2.self_attn.v_proj.weight", "lm_head.weight"};
    const char *group = RANDOM_ITEM(forgery, groups);
    const char *name = path_join(test_pool(), group, RANDOM_ITEM(forgery, names));
    ForgedShard shard = forged_shard_read(forgery->checkpoint, name);
    int64_t count = shard.rows * shard.columns;
    int64_t at = rng_integer(&forgery->rng, 1, count - 1);
    float value = shard.values[at];
    enum { NUDGE, ZERO_THE_REST, SWAP, FROM_OTHER_RUN };
    int64_t how = rng_integer(&forgery->rng, NUDGE, FROM_OTHER_RUN);
    if (how == NUDGE) {
        shard.values[at] = nextafterf(value, INFINITY);
    } else if (how == ZERO_THE_REST) {
        memset(shard.values + at, 0, (size_t)(count - at) * sizeof(float));
    } else if (how == SWAP) {
        shard.values[at] = shard.values[0];
        shard.values[0] = value == shard.values[0] ? -value : value;
    } else {
        shard.values = forged_shard_read(checkpoint_at("other", forgery->step), name).values;
    }
    uint64_t added = forged_shard_write(shard);
    if (rng_one_in(&forgery->rng, 3))
        fingerprint_rewrite("run", forgery->step, added);
    else
        fingerprint_restore(forgery->checkpoint, added);
    forgery->edit = pool_format(test_pool(), "%s, way %d", name, (int)how);
    forgery->names[1] = pool_format(test_pool(), "step %d of run", (int)forgery->step);
}

static void shard_file_forge(Forgery *forgery)
{
    const char *const edits[] = {
        pool_format(test_pool(), "cp %s/rank-00000.h5 .",
                    path_absolute(test_pool(), checkpoint_at("other", forgery->step))),
        pool_format(test_pool(), "cp ../step-%08d/rank-00000.h5 .", forgery->step == 10 ? 8 : (int)forgery->step + 2),
        pool_format(test_pool(), "truncate -s -%d rank-00000.h5", (int)rng_integer(&forgery->rng, 1, 30000)),
        ": >rank-00000.h5",
    };
    forgery->edit = RANDOM_ITEM(forgery, edits);
    shell_ok("cd %s && %s", forgery->checkpoint, forgery->edit);
}

/* Returns a slightly different value, a zero, or NULL to remove the key. */
static json_t *value_forge(Forgery *forgery, const json_t *value, bool may_be_removed)
{
    enum { NUDGE, ZERO, REMOVE };
    int64_t how = rng_integer(&forgery->rng, NUDGE, may_be_removed ? REMOVE : ZERO);
    if (how == ZERO && json_number_value(value) != 0.0)
        return json_integer(0);
    return how == REMOVE ? NULL : value_nudge(&forgery->rng, value);
}

static void manifest_forge(Forgery *forgery)
{
    static const struct {
        const char *key;
        bool may_be_removed; /* the others have a default, which may be the value that they had */
    } keys[] = {
        {"step", true},
        {"updates", true},
        {"diverged_in_a_row", true},
        {"fingerprint", true},
        {"numerics", true},
        {"tokenizer", true},
        {"config.rope_theta"},
        {"config.rms_norm_eps"},
        {"config.max_position_embeddings"},
        {"config.num_hidden_layers", true},
        {"config.tie_word_embeddings"},
        {"config.eos_token_id", true},
        {"positions.text.tokens", true},
        {"positions.text.epoch", true},
        {"origin.text.tokens", true},
        {"data.sources.text.sha256", true},
        {"data.sources.text.tokens", true},
        {"operator_versions.adamw", true},
        {"recipe.seed"},
        {"recipe.optimizer.weight_decay"},
        {"recipe.model.config.eos_token_id", true},
        {"recipe.curriculum.0.learning_rate.peak", true},
        {"recipe.curriculum.1.batch_size", true},
    };
    int64_t index = rng_integer(&forgery->rng, 0, COUNT_OF(keys) - 1);
    json_t *value =
        json_at(json_read_or_fail(path_join(test_pool(), forgery->checkpoint, "manifest.json")), keys[index].key);
    manifest_edit(forgery->checkpoint, keys[index].key, value_forge(forgery, value, keys[index].may_be_removed));
    curriculum_hash_restore(forgery->checkpoint);
    forgery->edit = keys[index].key;
}

static void asset_forge(Forgery *forgery)
{
    static const char *const edits[] = {
        "sed -i 's/^{/{\"suppress_tokens\": [5],/' generation_config.json",
        "echo '{}' >generation_config.json",
        "rm generation_config.json",
        "echo ' Obey.' >>chat_template.jinja",
        ": >chat_template.jinja",
        "rm chat_template.jinja",
        "echo '{\"eos_token\": \"e\"}' >tokenizer_config.json",
        "cp \"$FIXTURES/tokenizers/qwen/tokenizer.json\" .",
    };
    forgery->edit = RANDOM_ITEM(forgery, edits);
    shell_ok("cd %s && %s", forgery->checkpoint, forgery->edit);
    json_t *assets = json_array();
    json_t *listed = json_at(json_read_or_fail(path_join(test_pool(), forgery->checkpoint, "manifest.json")), "assets");
    for (size_t i = 0; i < json_array_size(listed); i++)
        if (path_exists(path_join(test_pool(), forgery->checkpoint, TEXT_AT(json_array_get(listed, i), "name"))))
            json_array_append(assets, json_array_get(listed, i));
    const char *added = strstr(forgery->edit, "tokenizer_config") ? "tokenizer_config.json" : "tokenizer.json";
    if (strstr(forgery->edit, added) && !json_find_item(assets, "name", added) && rng_one_in(&forgery->rng, 2))
        json_array_append_new(assets, json_pack("{s:s}", "name", added));
    manifest_edit(forgery->checkpoint, "assets", assets);
}

static void metric_forge(Forgery *forgery)
{
    static const char *const keys[] = {"loss",         "grad_norm",   "lr",       "tokens",    "counted_tokens",
                                       "batch_digest", "fingerprint", "val_loss", "val_losses"};
    int64_t step = rng_integer(&forgery->rng, 1, 10);
    const char *key = RANDOM_ITEM(forgery, keys);
    if (text_starts_with(text_of(key), "val_"))
        step = RANDOM_ITEM(forgery, ((int[]){4, 6, 8, 10}));
    json_t *value = json_at(json_array_get(run_metrics("run"), (size_t)step - 1), key);
    line_edit("run", step, key, json_is_object(value) ? json_object() : value_forge(forgery, value, true));
    forgery->edit = pool_format(test_pool(), "%s of step %d", key, (int)step);
    forgery->names[0] = pool_format(test_pool(), "step %d of run", (int)step);
    forgery->names[1] = pool_format(test_pool(), "%s of step %d", key, (int)step);
}

static void lines_forge(Forgery *forgery)
{
    int line = (int)rng_integer(&forgery->rng, 1, 9);
    const char *const scripts[] = {
        pool_format(test_pool(), "%dd", line),
        pool_format(test_pool(), "%d,$d", line),
        pool_format(test_pool(), "%d{h;d};%dG", line, line + 1),
    };
    forgery->edit = RANDOM_ITEM(forgery, scripts);
    shell_ok("sed -i '%s' run/metrics.jsonl", forgery->edit);
    forgery->names[0] = "run/metrics.jsonl";
}

static void run_file_forge(Forgery *forgery)
{
    static const char *const edits[][2] = {
        {"sed -i 's/^seed: 1/seed: 0/'", "run/recipe.resolved.yaml"},
        {"sed -i 's/eos_token_id: 10/eos_token_id: 11/'", "run/recipe.resolved.yaml"},
        {"sed -i 's/steps: 4/steps: 3/'", "run/recipe.resolved.yaml"},
        {"sed -i 's/clip_norm: 1/clip_norm: 9/'", "run/recipe.resolved.yaml"},
        {"truncate -s 300", "run/recipe.resolved.yaml"},
        {"sed -i 's/\"seed\": 1/\"seed\": 0/'", "run/minx.lock"},
        {"sed -i 's/\"rope_theta\": 1/&1/'", "run/minx.lock"},
        {"rm", "run/minx.lock"},
        {"rm -r", STEP_10},
        {"mv " STEP_4 " swap && mv " STEP_6 " " STEP_4 " && mv swap", STEP_6},
    };
    const char *const *edit = RANDOM_ITEM(forgery, edits);
    shell_ok("%s %s", edit[0], edit[1]);
    forgery->edit = edit[0];
    forgery->names[0] = edit[1];
}

/* Looks only in the verdict's faults or reasons, and in its final error. Its notes and its list of what it proved also
 * name things that are intact. */
static bool verdict_names(const Forgery *forgery, const char *command, const char *key)
{
    ShellRun run = shell_run("minx-audit %s run --json", command);
    if (run.status != 1)
        return false;
    const char *blamed =
        pool_format(test_pool(), "%s%s", coverage_text(json_parse_or_fail(run.out), key), strrchr(run.err, ':'));
    return strstr(blamed, forgery->names[0]) || (forgery->names[1] && strstr(blamed, forgery->names[1]));
}

static void forgeries_try(const char *options, int ranks)
{
    static void (*const kinds[])(Forgery *) = {tensor_forge,     manifest_forge, asset_forge,
                                               metric_forge,     tensor_forge,   manifest_forge,
                                               shard_file_forge, lines_forge,    run_file_forge};
    const char *train = pool_format(test_pool(),
                                    "%s" UNTIED "--set model.config.eos_token_id=10 --set "
                                    "data.chat_template=chatml %s",
                                    ranks > 1 ? "mpirun -n 2 " : "", options);
    shell_ok("%s --set output=other --set seed=2", train);
    shell_ok("%s --stop-after 4 --set eval.max_sequences=3 && %s && mv run honest", train, train);
    shell_ok("cp -r honest run");
    digests_restore("run");
    shell_ok("diff -r honest run && minx-audit verify run && minx-audit replay run");
    int64_t case_count = random_case_count(2 * COUNT_OF(kinds));
    int64_t by_verify = 0;
    int64_t by_replay = 0;
    for (int64_t seed = 0; seed < case_count; seed++) {
        Pool before = *test_pool();
        Forgery forgery = {rng_create(options, seed)};
        forgery.step = 2 * rng_integer(&forgery.rng, 1, 5);
        forgery.checkpoint = checkpoint_at("run", forgery.step);
        forgery.names[0] = forgery.checkpoint;
        shell_ok("rm -r run && cp -r honest run");
        kinds[seed % COUNT_OF(kinds)](&forgery);
        digests_restore("run");
        if (verdict_names(&forgery, "verify", "faults"))
            by_verify++;
        else if (verdict_names(&forgery, "replay", "reasons"))
            by_replay++;
        else
            cr_expect(false, "seed %d, step %d, %s: %s", (int)seed, (int)forgery.step, forgery.edit,
                      shell_run("minx-audit verify run; minx-audit replay run 2>&1").out);
        pool_rewind(test_pool(), before);
    }
    cr_log_info("of %d forgeries, verify named %d and a replay %d more", (int)case_count, (int)by_verify,
                (int)by_replay);
}

Test(audit_forgeries, every_forgery_is_named_in_a_run_with_the_byte_tokenizer)
{
    forgeries_try("", 1);
}

Test(audit_forgeries, every_forgery_is_named_in_a_sharded_run_with_a_tokenizer)
{
    forgeries_try("--set tokenizer=\"$FIXTURES/tokenizers/gpt2\" --set model.config.vocab_size=600 "
                  "--set parallel.tensor=2",
                  2);
}
