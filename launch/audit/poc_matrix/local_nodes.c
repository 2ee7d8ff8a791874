#include "launch/audit/poc_matrix/local_nodes.h"

#include <stdlib.h>
#include <string.h>

#include "core/system/host.h"
#include "models/families/registry.h"
#include "models/inference/proofs/codebook.h"
#include "models/inference/proofs/hook.h"
#include "models/weights/sources/source.h"

/* With more, the reference kernels would need hours. */
enum { MAX_REFERENCE_WEIGHTS = 10000000 };

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void words_add(Pool *pool, StringList *command, const char *const *words)
{
    for (; *words; words++)
        POOL_APPEND(pool, command->items, command->count, *words);
}

/* The one beside this program, if there is one. */
static const char *program_find(Pool *pool, const char *name)
{
    const char *beside = path_join(pool, path_parent(pool, path_resolve(pool, "/proc/self/exe")), name);
    return path_exists(beside) ? beside : name;
}

static bool server_start(Pool *pool, LocalNodesConfig plan, StringList command, const char *const *options,
                         ProofNode *member, Error *error)
{
    words_add(pool, &command,
              WORDS(program_find(pool, "minx-serve"), plan.model, "--port", "0", "--max-context",
                    pool_format(pool, "%lld", (long long)plan.context), "--poc", "--poc-callback", plan.callback,
                    "--poc-callback-seconds", "0.05"));
    if (plan.budget)
        words_add(pool, &command, WORDS("--memory-budget", pool_format(pool, "%lld", (long long)plan.budget)));
    if (plan.codebook)
        words_add(pool, &command, WORDS("--poc-codebook", plan.codebook));
    words_add(pool, &command, options);
    return node_start(pool, member, command, error) && node_identify(pool, member, error);
}

static bool model_describe(const Session *session, const char *name, Model *model, Error *error)
{
    ModelSource source;
    return source_open(session->pool, session->log, "", name, NULL, &source, error) &&
           model_from_config(session->pool, source.config, model, error) &&
           ((proof_layer_count(model) && model->hidden_size >= CODEBOOK_WIDTH) ||
            FAIL_INPUT(error,
                       "%s cannot prove in both schemes, which needs a decoder-only language model with a hidden size "
                       "of at least %d",
                       name, CODEBOOK_WIDTH));
}

static bool member_has(const ProofNode *member, const char *key, const char *value)
{
    const char *own = json_string_value(json_object_get(member->about, key));
    return own && strcmp(own, value) == 0;
}

bool local_nodes_start(const Session *session, LocalNodesConfig plan, ProofNode *prover, ProofNode *validator,
                       Error *error)
{
    Pool *pool = session->pool;
    Model model;
    prover->key = validator->key = host_random_hex(pool, 16);
    ASSERT(setenv(API_KEY_VARIABLE, prover->key, true) == 0);
    if (!model_describe(session, plan.model, &model, error) ||
        !model_describe(session, plan.validator_model, &model, error) ||
        !server_start(pool, plan, (StringList){0}, WORDS("--device", "auto"), prover, error))
        return false;
    plan.model = plan.validator_model;
    if (!member_has(prover, "device", "cpu"))
        return server_start(pool, plan, (StringList){0}, WORDS("--device", "cpu"), validator, error);
    StringList launcher = {0};
    const char *axis = model.leaves > 1 ? "--tensor" : model.layer_count > 1 ? "--pipeline" : NULL;
    if (axis)
        words_add(pool, &launcher,
                  WORDS(program_find(pool, "mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", "2"));
    const char *kernels = member_has(prover, "kernels", "avx512")                ? "avx2"
                          : model_element_count(&model) <= MAX_REFERENCE_WEIGHTS ? "reference"
                                                                                 : "auto";
    return server_start(pool, plan, launcher, WORDS("--device", "cpu", "--kernels", kernels, axis, "2"), validator,
                        error);
}
