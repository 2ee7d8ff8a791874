/* Builds the lock of a build or of a model. run_lock.c builds that of a training run. */
#include "models/lock/lock.h"

#include "core/config/json.h"
#include "core/version.h"
#include "models/lock/libraries.h"
#include "models/nn/lora_identity.h"
#include "models/weights/checkpoint/provenance.h"
#include "models/weights/sources/adapter.h"
#include "models/weights/sources/base_record.h"
#include "models/weights/sources/digest.h"

const char *const lock_subject_names[] = {"build", "model", "run", NULL};

static json_t *lock_begin(LockContext context, LockSubject subject)
{
    json_t *compiler =
        json_pack("{s:s,s:s,s:o,s:s?}", "name", MINX_COMPILER, "target", MINX_TARGET, "flags",
                  json_string_lossy(MINX_FLAGS), "nvcc", MINX_CUDA_COMPILER[0] ? MINX_CUDA_COMPILER : NULL);
    return json_own(context.pool, json_pack("{s:i,s:s,s:o,s:o,s:o,s:o,s:o}", "format_version", LOCK_FORMAT_VERSION,
                                            "subject", lock_subject_names[subject], "source", provenance_source(),
                                            "compiler", compiler, "libraries", host_library_versions(), "gpu_libraries",
                                            gpu_library_versions(context.backend), "operator_versions",
                                            provenance_operator_versions()));
}

json_t *lock_of_build(LockContext context)
{
    return lock_begin(context, LOCK_OF_BUILD);
}

json_t *lock_of_inputs(LockContext context, LockSubject subject, const Model *model, const ModelAssets *assets)
{
    json_t *lock = lock_begin(context, subject);
    json_t *config = json_copy(model->settings);
    if (model->lora)
        json_object_set_new(config, "lora_sha256", json_string(lora_digest(model).hex));
    json_object_set_new(lock, "config", config);
    json_object_set_new(lock, "tokenizer", json_pack("s?", model_assets_tokenizer_id(assets)));
    if (assets->has_tokenizer && !tokenizer_is_bytes(&assets->tokenizer))
        json_object_set_new(lock, "tokenizer_encoding", json_string(assets->tokenizer.encoding_digest.hex));
    if (assets->vision)
        json_object_set_new(lock, "image_processor", image_processor_write(&assets->vision->processor));
    return lock;
}

bool lock_hash_weights(LockContext context, const ModelSource *source, const Model *model, bool verified,
                       json_t **weights, Error *error)
{
    const Checkpoint *checkpoint = &source->checkpoint;
    if (checkpoint->manifest && !(verified ? checkpoint_index(context.world, checkpoint, error)
                                           : checkpoint_verify(context.world, checkpoint, error)))
        return false;
    Digest digest;
    if (!weights_digest(context.log, context.world, model, *source, &digest, error))
        return false;
    *weights = json_own(context.pool, json_pack("{s:s}", "sha256", digest.hex));
    return true;
}

bool lock_hash_base(LockContext context, const ModelSource *source, const Model *model, json_t **base, Error *error)
{
    const World *world = context.world;
    Digest digest = *source_base(source)->digest;
    if (world_max(world, !digest.hex[0])) {
        ModelSource matched = *source;
        if (!world_all_ok(world, source_match_weights(context.pool, context.log, model, &matched, error), error))
            return false;
        const ModelSource *files = source_base(&matched);
        bool is_recorded = source->lora && !source->peft;
        if (!source_verify(context.pool, context.log, world, files, error) ||
            !base_digest(context.log, world, files, &digest, error) ||
            (is_recorded && !base_record_check(context.log, world, &source->checkpoint, files, error)))
            return false;
    }
    *base = json_own(context.pool, json_pack("{s:s}", "sha256", digest.hex));
    return true;
}

bool lock_of_model(LockContext context, const ModelSource *source, const Model *model, const ModelAssets *assets,
                   json_t **lock, Error *error)
{
    const Tokenizer *tokenizer = &assets->tokenizer;
    bool has_chat_template = assets->has_tokenizer && (tokenizer->chat_template || tokenizer->tool_use_template);
    json_t *weights = NULL;
    if (source && !lock_hash_weights(context, source, model, false, &weights, error))
        return false;
    json_t *base = NULL;
    if (source && model->lora && !lock_hash_base(context, source, model, &base, error))
        return false;
    *lock = lock_of_inputs(context, LOCK_OF_MODEL, model, assets);
    if (base)
        json_object_set(*lock, BASE_KEY, base);
    json_object_update_new(
        *lock, json_pack("{s:{s:O?,s:s?},s:O*}", "generation", "config", assets->generation_config, "chat_sha256",
                         has_chat_template ? tokenizer_chat_digest(tokenizer).hex : NULL, "weights", weights));
    return true;
}
