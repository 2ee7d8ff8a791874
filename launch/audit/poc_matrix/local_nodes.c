#include "launch/audit/poc_matrix/local_nodes.h"

#include <stdlib.h>
#include <string.h>

#include "core/system/host.h"
#include "launch/common/open_model.h"
#include "models/inference/proofs/codebook.h"
#include "models/inference/proofs/proof.h"

enum {
    MAX_REFERENCE_WEIGHTS = 10000000, /* with more, the reference kernels would need hours */
    API_KEY_BYTES = 16,
};

/* A list of command-line arguments that ends with NULL. */
#define ARGUMENTS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void arguments_append(Pool *pool, StringList *command, const char *const *arguments)
{
    for (int i = 0; arguments[i]; i++)
        POOL_APPEND(pool, command->items, command->count, arguments[i]);
}

/* Prefers the program beside this one to one on the PATH. */
static const char *program_find(Pool *pool, const char *name)
{
    const char *folder = path_parent(pool, path_resolve(pool, "/proc/self/exe"));
    const char *beside = path_join(pool, folder, name);
    return path_exists(beside) ? beside : name;
}

/* Appends minx-serve, with the options that both servers have. */
static void serve_command_append(Pool *pool, StringList *command, const LocalNodesConfig *config, const char *model)
{
    const char *context = pool_format(pool, "%lld", (long long)config->max_model_len);
    const char *budget = pool_format(pool, "%lld", (long long)config->memory_budget);
    arguments_append(pool, command,
                     ARGUMENTS(program_find(pool, "minx-serve"), model, "--port", "0", "--max-context", context,
                               "--poc", "--poc-callback", config->callback_url, "--poc-callback-seconds", "0.05"));
    if (config->memory_budget)
        arguments_append(pool, command, ARGUMENTS("--memory-budget", budget));
    if (config->codebook)
        arguments_append(pool, command, ARGUMENTS("--poc-codebook", config->codebook));
}

/* Reads a model's config, and rejects a model that cannot prove in both schemes. */
static bool model_inspect(const Session *session, const char *name, Model *model, Error *error)
{
    ModelSource source;
    if (!model_open(session, (OpenModelOptions){name}, &source, model, POOL_NEW(session->pool, ModelAssets, 1), error))
        return false;
    if (!proof_layer_count(model) || model->hidden_size < CODEBOOK_WIDTH)
        return FAIL_INPUT(error,
                          "%s cannot prove in both schemes, which needs a decoder-only language model with a hidden "
                          "size of at least %d",
                          name, CODEBOOK_WIDTH);
    return true;
}

static bool node_reports(const ProofNode *node, const char *key, const char *value)
{
    const char *reported = json_string_value(json_object_get(node->info, key));
    return reported && strcmp(reported, value) == 0;
}

/* Returns the option that splits the model over two ranks, or NULL if it is too small for that. */
static const char *parallel_option(const Model *model)
{
    if (model->leaves > 1)
        return "--tensor";
    return model->layer_count > 1 ? "--pipeline" : NULL;
}

/* Returns CPU kernels other than the prover's, if there are any that are fast enough. */
static const char *other_kernels(const ProofNode *prover, const Model *model)
{
    if (node_reports(prover, "kernels", "avx512"))
        return "avx2";
    return model_element_count(model) <= MAX_REFERENCE_WEIGHTS ? "reference" : "auto";
}

/* The validator runs on the CPU. If the prover does too, the validator also gets two ranks and other kernels. */
static StringList validator_command(Pool *pool, const LocalNodesConfig *config, const Model *model,
                                    const ProofNode *prover)
{
    StringList command = {0};
    bool prover_is_on_cpu = node_reports(prover, "device", "cpu");
    const char *parallel = prover_is_on_cpu ? parallel_option(model) : NULL;
    if (parallel)
        arguments_append(pool, &command,
                         ARGUMENTS(program_find(pool, "mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", "2"));
    serve_command_append(pool, &command, config, config->validator_model);
    arguments_append(pool, &command, ARGUMENTS("--device", "cpu"));
    if (prover_is_on_cpu)
        arguments_append(pool, &command, ARGUMENTS("--kernels", other_kernels(prover, model)));
    if (parallel)
        arguments_append(pool, &command, ARGUMENTS(parallel, "2"));
    return command;
}

bool local_nodes_start(const Session *session, LocalNodesConfig config, ProofNode *prover, ProofNode *validator,
                       Error *error)
{
    Pool *pool = session->pool;
    Model prover_model;
    Model validator_model;
    if (!model_inspect(session, config.model, &prover_model, error) ||
        !model_inspect(session, config.validator_model, &validator_model, error))
        return false;
    /* The servers and their clients here all take the key from the environment. */
    ASSERT(setenv(API_KEY_VARIABLE, host_random_hex(pool, API_KEY_BYTES), true) == 0);
    StringList command = {0};
    serve_command_append(pool, &command, &config, config.model);
    arguments_append(pool, &command, ARGUMENTS("--device", "auto"));
    if (!node_start(pool, prover, command, error))
        return false;
    return node_start(pool, validator, validator_command(pool, &config, &validator_model, prover), error);
}
