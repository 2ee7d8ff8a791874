#include "launch/serve/proofs/service.h"

#include <stdlib.h>
#include <string.h>

#include "core/config/json.h"
#include "core/system/host.h"
#include "core/version.h"
#include "launch/serve/proofs/callback_url.h"
#include "models/weights/checkpoint/provenance.h"

enum { ROOM_BYTES = 256 * MIB, BUDGET_ROOM_BYTES = 8 * MIB };

#define INFERENCE_SHARE 0.5
#define CALLBACK_SECONDS 5.0

static bool codebook_open(const Session *session, const char *path, Codebook *codebook, Error *error)
{
    if (!path) {
        codebook_build(codebook);
        return true;
    }
    if (!codebook_read(path, codebook, error))
        return false;
    if (strcmp(codebook_digest(codebook).hex, NETWORK_CODEBOOK_DIGEST) != 0)
        log_notice(session->log, "%s is not the codebook that Gonka's network has frozen", path);
    return true;
}

bool proof_service_open(const Session *session, ProofSettings settings, ProofService **opened, Error *error)
{
    if (!settings.enabled)
        return !(settings.exclusive || settings.callback_prefixes.count || settings.codebook ||
                 settings.inference_share > 0.0 || settings.callback_seconds > 0.0) ||
               FAIL_INPUT(error, "the options that start with --poc- go with --poc");
    ProofService *proving = *opened = POOL_NEW(session->pool, ProofService, 1);
    settings.inference_share = settings.inference_share > 0.0 ? settings.inference_share : INFERENCE_SHARE;
    settings.callback_seconds = settings.callback_seconds > 0.0 ? settings.callback_seconds : CALLBACK_SECONDS;
    proving->settings = settings;
    return callback_prefixes_check(settings.callback_prefixes, error) &&
           (session->world->rank != 0 || codebook_open(session, settings.codebook, &proving->codebook, error));
}

bool proof_service_configure(ProofService *proving, Inference *inference, EngineConfig *limits, Error *error)
{
    proving->prover = proof_model_of(&inference->model, inference->source.config, &proving->codebook);
    proving->results_capacity = inference->settings.memory_budget ? BUDGET_ROOM_BYTES : ROOM_BYTES;
    inference->host_reserve += proving->results_capacity;
    limits->steers = true;
    limits->interactive_share = proving->settings.inference_share;
    return proving->prover.hidden_size ||
           FAIL_INPUT(error, "--poc needs a decoder-only language model, which %s is not", inference->name);
}

void proof_service_describe(ProofService *proving, const Inference *inference)
{
    const Session *session = inference->session;
    const Backend *backend = session->backend;
    const Mesh *mesh = &inference->placement.mesh;
    Pool *pool = session->pool;
    Digest build;
    bool has_build = sha256_of_file("/proc/self/exe", &build, &(Error){0});
    Digest codebook = codebook_digest(&proving->codebook);
    proving->server_info = json_own(
        pool, json_pack("{s:s?,s:s}", "server_gpu", backend->gpu_model, "server_engine", "minx " MINX_VERSION));
    json_t *minx =
        json_pack("{s:o,s:s?,s:s?,s:o,s:s,s:s,s:s,s:s,s:{s:i,s:i},s:s,s:b,s:f,s:b}", "source", provenance_source(),
                  "build_sha256", has_build ? build.hex : NULL, "image", getenv("MINX_IMAGE"), "model",
                  json_string_lossy(inference->name), "device", backend->device_name, "hardware",
                  backend->gpu_model ? backend->gpu_model : host_cpu_name(pool), "kernels", backend->kernels_name,
                  "numerics", numerics_names[inference->placement.numerics.choice], "layout", "tensor",
                  mesh->tensor.size, "pipeline", mesh->pipeline.size, "codebook_sha256", codebook.hex,
                  "codebook_is_the_networks", strcmp(codebook.hex, NETWORK_CODEBOOK_DIGEST) == 0, "inference_share",
                  proving->settings.inference_share, "exclusive", proving->settings.exclusive);
    json_object_set_new(minx, "instance", json_string(host_random_hex(pool, 8)));
    proving->versions = json_own(pool, json_pack("{s:n,s:s,s:b,s:o}", "vllm_version", "gonka_poc_version",
                                                 "minx " MINX_VERSION, "poc_validation_inference", true, "minx", minx));
}
