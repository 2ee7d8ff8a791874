/* Checks the request, opens the model, and publishes the output. The to_*.c files write the formats. */
#include "launch/convert/convert.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "core/config/json.h"
#include "core/io/temp_file.h"
#include "core/math/finite.h"
#include "core/number.h"
#include "launch/common/open_model.h"
#include "models/weights/hub/hub.h"
#include "models/weights/sources/merged.h"
#include "models/weights/sources/permissions.h"

static const char *const target_names[] = {"hf", "torch", "checkpoint", "container", "peft", NULL};

bool conversion_check_values(Conversion *conversion, const char *name, const float *values, int64_t count, Error *error)
{
    if (!floats_are_finite(values, count))
        return FAIL_RUN(error,
                        "%s: tensor '%s' holds values that are not finite, so the model is ruined and is not "
                        "converted",
                        conversion->source.folder, name);
    conversion->done += count;
    log_progress(conversion->log, false, "converted %s of %s parameters", number_format_count(conversion->done).text,
                 number_format_count(conversion->total).text);
    return true;
}

/* Returns the target that a file's extension implies, or -1 if the name is a folder's. */
static int extension_target(const char *out)
{
    const char *extension = strrchr(out, '.');
    if (extension &&
        (strcmp(extension, ".pt") == 0 || strcmp(extension, ".pth") == 0 || strcmp(extension, ".bin") == 0))
        return TO_TORCH;
    return extension && strcmp(extension, ".safetensors") == 0 ? TO_HF : -1;
}

/* The output may be an empty folder. Hidden files in it, such as .git, do not count. */
static bool output_is_free(Pool *pool, const char *out)
{
    StringList entries = {0};
    return path_is_absent(out) ||
           (extension_target(out) < 0 && folder_list(pool, out, &entries, &(Error){0}) && !entries.count);
}

static bool settings_check(Conversion *conversion, const char *out, Error *error)
{
    const ConvertSettings *settings = conversion->settings;
    Node to = {.kind = NODE_SCALAR, .text = settings->to, .origin = "--to", .key = "--to"};
    if (!field_read(&to, &(Field){.type = FIELD_CHOICE, .choices = target_names}, &conversion->target, error))
        return FAIL_INPUT(error, "--to must be hf, torch, checkpoint, container or peft, not '%s'", settings->to);
    if (conversion->target == TO_CHECKPOINT && settings->dtype > CONVERT_F32)
        return FAIL_INPUT(error, "a checkpoint holds f32; drop --dtype");
    if (conversion->target != TO_CONTAINER && settings->dtype >= CONVERT_INT8)
        return FAIL_INPUT(error, "only a container holds int8 or fp8; use --to container, or another --dtype");
    int named = extension_target(out);
    if (named >= 0 && named != (int)conversion->target)
        return FAIL_INPUT(error, "%s is not a name for --to %s; use --to %s, or name a folder", out, settings->to,
                          target_names[named]);
    return output_is_free(conversion->pool, out) ||
           FAIL_INPUT(error, "%s already exists, and is never overwritten; remove it or choose another name",
                      settings->out);
}

/* Records each tensor's dtype under the name that it came with, with or without the schema's prefix. */
static json_t *stored_types_find(Conversion *conversion)
{
    const ModelSource *source = &conversion->source;
    const Node *recorded = source_recorded_types(source);
    json_t *types =
        json_own(conversion->pool, recorded && recorded->kind == NODE_MAP ? json_from_node(recorded) : json_object());
    for (int i = 0; source->hf_tensors && i < source->schema.count; i++) {
        const char *name = source->schema.tensors[i].name;
        const char *bare = schema_bare_name(&source->schema, name);
        const char *whole = source->schema.tensors[i].piece_count ? source->schema.tensors[i].parts[0].name : name;
        bool is_bare = strcmp(source->hf_tensors[i]->name, bare) == 0 ||
                       strcmp(source->hf_tensors[i]->name, schema_bare_name(&source->schema, whole)) == 0;
        json_object_set_new(types, is_bare ? bare : name, json_string(stored_type_names[source->hf_tensors[i]->type]));
    }
    return types;
}

static bool conversion_open(Conversion *conversion, const Session *session, const char *out, Error *error)
{
    const ConvertSettings *settings = conversion->settings;
    Pool *pool = conversion->pool;
    ModelSource *source = &conversion->source;
    OpenModelOptions options = {
        .name = settings->model, .base = settings->base, .config = settings->config, .needs_tokenizer = true};
    if (!model_open(session, options, source, &conversion->model, &conversion->assets, error))
        return false;
    if (conversion->target == TO_PEFT && !peft_export_check(conversion, error))
        return false;
    if (!source_match_weights(pool, conversion->log, &conversion->model, source, error) ||
        !source_verify(pool, conversion->log, session->world, source, error))
        return false;
    conversion->permissions = source_permissions(pool, source, out);
    if (source->lora && conversion->target != TO_PEFT) {
        if (conversion->settings->dtype > CONVERT_F32)
            log_notice(conversion->log, "merging in f32, and rounding the result; --to peft keeps the update exactly");
        if (!source_merge(pool, conversion->threads, source, &conversion->model, error))
            return false;
    }
    conversion->stored_types = stored_types_find(conversion);
    conversion->tensor_count = source->schema.count;
    conversion->total = model_element_count(&conversion->model);
    return true;
}

/* A folder that exists is filled, not replaced: it may be mounted, or be someone's working directory. The file that
 * makes it a model comes last. */
static bool folder_fill(Pool *pool, const char *from, const char *to, const char *last, Error *error)
{
    StringList names;
    bool ok = folder_list(pool, from, &names, error);
    for (int i = 0; ok && i < names.count; i++)
        ok = strcmp(names.items[i], last) == 0 ||
             file_rename(path_join(pool, from, names.items[i]), path_join(pool, to, names.items[i]), error);
    return ok && file_rename(path_join(pool, from, last), path_join(pool, to, last), error);
}

static const char *defining_file_name(ConvertTarget target)
{
    if (target == TO_PEFT)
        return ADAPTER_CONFIG_FILE;
    return target == TO_CHECKPOINT ? CHECKPOINT_MANIFEST : CONFIG_FILE;
}

static bool output_publish(Conversion *conversion, const char *path, const char *out, Error *error)
{
    Pool *pool = conversion->pool;
    permissions_restrict_folder(conversion->permissions, path);
    source_permissions_log(conversion->log, conversion->permissions, conversion->settings->out);
    const char *last = defining_file_name(conversion->target);
    bool is_free = output_is_free(pool, out);
    bool ok = true;
    if (is_free && path_is_folder(out))
        ok = folder_fill(pool, path, out, last, error);
    else if (is_free && path_is_folder(path))
        ok = file_rename(path, out, error);
    else if (is_free)
        ok = temp_file_publish(path, out, &is_free, error);
    return ok && (is_free || FAIL_RUN(error, "%s has been written meanwhile, and is left as it is", out));
}

static bool target_write(Conversion *conversion, const char *path, bool single_file, Error *error)
{
    if (conversion->target == TO_CHECKPOINT)
        return convert_to_checkpoint(conversion, path, error);
    if (conversion->target == TO_CONTAINER)
        return convert_to_container(conversion, path, error);
    if (conversion->target == TO_PEFT)
        return convert_to_peft(conversion, path, error);
    return convert_to_hf(conversion, path, single_file, error);
}

/* Writes into a private temporary folder, so that neither a failure nor another conversion can leave half of a
 * model. */
static bool output_write(Conversion *conversion, const char *out, Error *error)
{
    Pool *pool = conversion->pool;
    const char *stem = path_is_folder(out) ? path_join(pool, out, ".model") : out;
    const char *temporary = temp_file_name(pool, stem);
    if (!folder_create(path_parent(pool, temporary), error))
        return false;
    temp_file_remove_stale(stem, false);
    if (mkdir(temporary, 0700) != 0)
        return FAIL_RUN(error, "cannot create %s: %s", temporary, strerror(errno));
    const char *path = path_join(pool, temporary, "model");
    bool ok = target_write(conversion, path, extension_target(out) >= 0, error) &&
              output_publish(conversion, path, out, error);
    Error cleanup_error;
    if (!folder_remove(temporary, &cleanup_error))
        log_notice(conversion->log, "%s", cleanup_error.message);
    return ok;
}

bool convert_run(const Session *session, const void *raw_settings, Error *error)
{
    Conversion conversion = {
        .pool = session->pool, .settings = raw_settings, .log = session->log, .threads = session->world->threads};
    const char *out = path_resolve(session->pool, path_expand_user(session->pool, "", conversion.settings->out));
    session->log->progress_time = clock_seconds();
    if (session->world->size > 1)
        return FAIL_INPUT(error, "converting takes one process; drop mpirun");
    if (!settings_check(&conversion, out, error) || !conversion_open(&conversion, session, out, error) ||
        !output_write(&conversion, out, error))
        return false;

    bool single_file = extension_target(out) >= 0;
    if (single_file)
        log_notice(session->log, "a file holds only weights; name a folder to keep the config and the tokenizer too");
    else if (!conversion.assets.has_tokenizer && !vision_is_classifier(conversion.model.vision))
        log_notice(session->log, "the model has no tokenizer");

    if (session->json)
        session_print_json(session,
                           json_pack("{s:o,s:s,s:I,s:i,s:s?}", "output", json_string_lossy(out), "to",
                                     target_names[conversion.target], "parameters", (json_int_t)conversion.total,
                                     "tensors", conversion.tensor_count, "revision", conversion.source.revision));
    else
        session_print(session, "wrote %s parameters to %s\n", number_format_count(conversion.total).text,
                      conversion.settings->out);
    return true;
}
