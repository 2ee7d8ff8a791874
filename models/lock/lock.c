#include "models/lock/lock.h"

#include "core/config/json.h"
#include "core/version.h"
#include "models/lock/libraries.h"
#include "models/weights/checkpoint/provenance.h"
#include "models/weights/sources/digest.h"

const char *const lock_subject_names[] = {"build", "model", "run", NULL};

static json_t *lock_begin(LockContext site, LockSubject subject)
{
    json_t *compiler =
        json_pack("{s:s,s:s,s:o,s:s?}", "name", MINX_COMPILER, "target", MINX_TARGET, "flags",
                  json_string_lossy(MINX_FLAGS), "nvcc", MINX_CUDA_COMPILER[0] ? MINX_CUDA_COMPILER : NULL);
    return json_own(site.pool,
                    json_pack("{s:i,s:s,s:o,s:o,s:o,s:o,s:o}", "format_version", LOCK_FORMAT_VERSION, "subject",
                              lock_subject_names[subject], "source", provenance_source(), "compiler", compiler,
                              "libraries", host_library_versions(), "gpu_libraries", gpu_library_versions(site.backend),
                              "operator_versions", provenance_operator_versions()));
}

json_t *lock_of_build(LockContext site)
{
    return lock_begin(site, LOCK_OF_BUILD);
}

json_t *lock_of_inputs(LockContext site, LockSubject subject, const Model *model, const ModelAssets *companions)
{
    json_t *lock = lock_begin(site, subject);
    json_object_set(lock, "config", model->settings);
    json_object_set_new(lock, "tokenizer", json_pack("s?", model_assets_tokenizer_id(companions)));
    if (companions->has_tokenizer && !tokenizer_is_bytes(&companions->tokenizer))
        json_object_set_new(lock, "tokenizer_encoding", json_string(companions->tokenizer.encoding_digest.hex));
    if (companions->vision)
        json_object_set_new(lock, "image_processor", image_processor_write(&companions->vision->processor));
    return lock;
}

bool lock_hash_weights(LockContext site, const ModelSource *source, const Model *model, bool verified, json_t **weights,
                       Error *error)
{
    Digest digest;
    if ((!verified && source->checkpoint.manifest && !checkpoint_verify(site.world, &source->checkpoint, error)) ||
        !weights_digest(site.log, site.world, model, *source, &digest, error))
        return false;
    *weights = json_own(site.pool, json_pack("{s:s}", "sha256", digest.hex));
    return true;
}

bool lock_of_model(LockContext site, const ModelSource *source, const Model *model, const ModelAssets *companions,
                   json_t **lock, Error *error)
{
    const Tokenizer *tokenizer = &companions->tokenizer;
    bool chats = companions->has_tokenizer && (tokenizer->chat_template || tokenizer->tool_use_template);
    json_t *weights = NULL;
    if (source && !lock_hash_weights(site, source, model, false, &weights, error))
        return false;
    *lock = lock_of_inputs(site, LOCK_OF_MODEL, model, companions);
    json_object_update_new(*lock, json_pack("{s:{s:O?,s:s?},s:O*}", "generation", "config",
                                            companions->generation_config, "chat_sha256",
                                            chats ? tokenizer_chat_digest(tokenizer).hex : NULL, "weights", weights));
    return true;
}
