/* Bad input gives one message and status 2, and changes nothing. */
#include "tests/launch/support/shell.h"

SHELL_SUITE(train_bad_input);

static void expect_refusal(const char *launcher, const char *options, const char *message)
{
    const char *before = folder_listing(".");
    ShellRun run = shell_run("%s minx-train %s", launcher, options);
    expect_exit(run, 2, message);
    cr_expect_str_empty(run.out);
    cr_expect_str_eq(folder_listing("."), before);
    cr_expect(launcher[0] || strchr(run.err, '\n') == strrchr(run.err, '\n'), "more than one line: %s", run.err);
}

Test(train_bad_input, a_bad_recipe_names_its_line_and_key)
{
    static const struct {
        const char *sed_script, *message;
    } edits[] = {
        {"s/warmup_steps/warmup_step/",
         "bad.yaml:20: unknown key 'warmup_step' in curriculum[0].learning_rate; did you mean 'warmup_steps'?"},
        {"s/peak: 2e-2/peak: 2e-2x/", "bad.yaml:20: curriculum[0].learning_rate.peak must be a number"},
        {"s/name: long/steps: 9/", "bad.yaml:22: the key 'steps' is repeated"},
        {"/steps: 4/d", "bad.yaml:21: curriculum[1] needs exactly one of steps, tokens and epochs"},
        {"s/llama/lama/", "bad.yaml:4: model.config.model_type must be llama, mistral"},
        {"s/257/256/", "bad.yaml:5: model.config.vocab_size is 256, but the bytes tokenizer has 257 ids"},
        {"s/heads: 3/heads: 4/", "bad.yaml:10: model.config.num_key_value_heads must divide"},
        {"s/tie_word_embeddings/quantization_config/",
         "bad.yaml:11: model.config.quantization_config is not supported"},
        {"s/text.txt/gone.txt/", "bad.yaml:14: data.sources.text.path: gone.txt does not exist"},
        {"s/length: 40/length: 4000/",
         "bad.yaml:23: curriculum[1].sequence_length is 4000, but the source 'text' has only"},
        {"/^data/,+2d", "needs the key 'data'"},
        {"d", "bad.yaml is empty"},
    };
    for (int i = 0; i < COUNT_OF(edits); i++) {
        shell_ok("sed '%s' recipe.yaml >bad.yaml", edits[i].sed_script);
        expect_refusal("", "bad.yaml", edits[i].message);
    }
}

Test(train_bad_input, bad_options_name_the_remedy)
{
    static const struct {
        const char *arguments, *message;
    } options[] = {
        {"--set output=", "write --set output=null"},
        {"--set curriculum.0.steps=1e18", "must be at most 1000000000000"},
        {"--dry-run --fork nowhere", "nowhere does not exist"},
        {"--set seed", "write --set seed=VALUE"},
        {"--set curriculum.5.steps=1", "curriculum is a list of 2"},
        {"--set paralel.tensor=2", "did you mean 'parallel'?"},
        {"--set numerics=fast", "fast needs a GPU"},
        {"--set parallel.tensor=4", "tensor 4 needs at least 4 KV heads and this model has 3"},
        {"--set parallel.pipeline=4", "pipeline 4 needs at least 4 layers and this model has 3"},
        {"--set parallel.data=2", "needs 2 ranks and this job has 1; use mpirun -n 2"},
        {"--set model.config.rope_scaling.rope_type=spiral", "not 'spiral'"},
        {"--set model.config.hidden_size=120000 --set model.config.head_dim=8 --set model.config.vocab_size=16e6",
         "does not fit in memory"},
        {"--set output=text.txt/run", "cannot create the folder text.txt"},
        {"--set \"tokenizer=$(printf 'a\\033[2Jb')\"", "there is no tokenizer 'a?[2Jb'"},
        {"--fork nowhere", "nowhere does not exist"},
        {"--stop-afer 3", "did you mean '--stop-after'?"},
        {"--ranks 2", "--ranks goes with --dry-run"},
    };
    for (int i = 0; i < COUNT_OF(options); i++)
        expect_refusal("", pool_format(test_pool(), "recipe.yaml --device cpu %s", options[i].arguments),
                       options[i].message);
    expect_refusal("", "", "RECIPE is missing");
    expect_refusal("", "gone.yaml", "cannot read gone.yaml");
}

/* Each rank notes its own status, and tells mpirun that all is well so that it ends no other. */
static void expect_refusal_on_all_ranks(const char *options, const char *message)
{
    ShellRun run = shell_run("mpirun -n 3 sh -c 'minx-train %s; echo $?'", options);
    expect_exit(run, 0, message);
    cr_expect_str_eq(run.out, "2\n2\n2\n");
    cr_expect_not(path_exists("run"));
}

Test(train_bad_input, every_rank_exits_2_and_only_one_prints_the_error)
{
    expect_refusal("mpirun -n 2", "recipe.yaml --set seed=x", "seed must be a whole number");
    expect_refusal_on_all_ranks("recipe.yaml --set parallel.tensor=2",
                                "needs a multiple of 2 ranks and this job has 3");
    expect_refusal_on_all_ranks("recipe.yaml --memory 1MiB", "does not fit in memory");
    expect_refusal_on_all_ranks("recipe.yaml --set curriculum.0.sequence_length=9999", "add text or shorten");
}

Test(train_bad_input, trouble_on_one_rank_stops_them_all)
{
    shell_ok("cp recipe.yaml 0.yaml && cp recipe.yaml 1.yaml");
    expect_refusal_on_all_ranks("$OMPI_COMM_WORLD_RANK.yaml", "on rank 2: ");
    shell_ok("sed 's/validation: 0.2/validation: 0/' recipe.yaml >2.yaml");
    expect_refusal_on_all_ranks("$OMPI_COMM_WORLD_RANK.yaml", "differs from what rank 0 read");
    expect_refusal_on_all_ranks("recipe.yaml --set model.config.rms_norm_eps=1e-$OMPI_COMM_WORLD_RANK", "differs from");
    expect_refusal_on_all_ranks("recipe.yaml --set eval.every=$OMPI_COMM_WORLD_RANK", "differs from");
}

Test(train_bad_input, every_program_explains_itself)
{
    static const char *const programs[] = {"minx-train", "minx-generate", "minx-data"};
    for (int i = 0; i < COUNT_OF(programs); i++) {
        EXPECT_CONTAINS(shell_ok("%s --help", programs[i]).out, "Examples:");
        EXPECT_CONTAINS(shell_ok("%s --version", programs[i]).out, programs[i]);
    }
}
