#include "launch/generate/generate.h"

#include <math.h>
#include <string.h>

#include "core/json.h"
#include "core/text.h"
#include "models/families/families.h"
#include "models/inference/decoder.h"
#include "models/inference/sampling.h"
#include "models/training/snapshot.h"

typedef struct {
    const Session *session;
    const GenerateSettings *settings;
    Snapshot snapshot;
    Recipe recipe;
    Model model;
    Tokenizer tokenizer;
    Tokens prompt;
    Placement place;
    Decoder decoder;

    Tokens reply;
    float *logprobs;
    Text text;
    int64_t printed; /* bytes of the text */
} Generation;

static bool ids_parse(Pool *pool, const char *list, int64_t vocabulary, Tokens *tokens, Error *error)
{
    char *rest = pool_format(pool, "%s", list);
    for (char *item; (item = strsep(&rest, ", "));) {
        int64_t id = 0;
        if (item[0] && (!number_parse_integer(item, &id) || id < 0 || id >= vocabulary))
            return FAIL_INPUT(error, "--ids must list numbers from 0 to %lld, not '%s'", (long long)vocabulary - 1,
                              item);
        if (item[0])
            POOL_APPEND(pool, tokens->ids, tokens->count, (int32_t)id);
    }
    return tokens->count > 0 || FAIL_INPUT(error, "--ids needs at least one id");
}

static bool prompt_read(Generation *generation, Error *error)
{
    const GenerateSettings *settings = generation->settings;
    Pool *pool = generation->session->pool;
    if (settings->ids)
        return ids_parse(pool, settings->ids, generation->model.vocabulary, &generation->prompt, error);
    if (!settings->prompt)
        return FAIL_INPUT(error, "there is nothing to continue; give --prompt or --ids");
    generation->prompt = tokenizer_encode(pool, &generation->tokenizer,
                                          (Text){(char *)settings->prompt, (int64_t)strlen(settings->prompt)});
    /* In training, a document follows the end token of the one before. */
    if (!generation->prompt.count)
        generation->prompt = (Tokens){&generation->tokenizer.end_token, 1};
    return true;
}

/* Ranks that the tensor and pipeline axes leave over repeat the others' work. */
static bool mesh_choose(const GenerateSettings *settings, const Model *model, int ranks, MeshShape *shape, Error *error)
{
    *shape = (MeshShape){1, settings->tensor, max_i64(1, settings->pipeline)};
    if (shape->tensor == AUTOMATIC)
        shape->tensor = placement_widest_tensor(model, max_i64(1, ranks / shape->pipeline));
    if (!placement_check_tensor(model, shape->tensor, error) ||
        !placement_check_pipeline(model, shape->pipeline, error))
        return false;
    long long group = mesh_shape_ranks(*shape);
    shape->data = ranks / group;
    return ranks % group == 0 ||
           FAIL_INPUT(error, "tensor %lld x pipeline %lld needs %lld ranks and this job has %d; use mpirun -n %lld",
                      (long long)shape->tensor, (long long)shape->pipeline, group, ranks, group);
}

static int64_t trained_length(const Curriculum *curriculum, int64_t steps)
{
    int64_t longest = 0;
    for (int i = 0; i < curriculum->count && steps > 0; steps -= curriculum->stages[i++].steps)
        longest = max_i64(longest, curriculum->stages[i].sequence_length);
    return longest;
}

static bool model_open(Generation *generation, Error *error)
{
    const GenerateSettings *settings = generation->settings;
    const Session *session = generation->session;
    const World *world = session->world;
    Pool *pool = session->pool;
    Numerics numerics;
    MeshShape shape;
    if (!snapshot_open(pool, settings->model, &generation->snapshot, error) ||
        !recipe_read(pool, generation->snapshot.recipe, &generation->recipe, error) ||
        !model_from_config(pool, generation->snapshot.config, &generation->model, error) ||
        !tokenizer_open(pool, generation->recipe.tokenizer, &generation->tokenizer, error) ||
        !prompt_read(generation, error) ||
        !numerics_choose(settings->numerics, world, session->backend, &numerics, error) ||
        !mesh_choose(settings, &generation->model, world->size, &shape, error))
        return false;
    generation->place =
        placement_create(pool, &generation->model, numerics, mesh_create(shape, world->rank, world->transport));
    return true;
}

static bool generation_prepare(Generation *generation, Error *error)
{
    const GenerateSettings *settings = generation->settings;
    const Session *session = generation->session;
    int64_t capacity = generation->prompt.count + settings->max_tokens;
    if (!decoder_open(session->pool, session->world, &generation->place, session->backend, capacity,
                      &generation->decoder, error))
        return false;
    int64_t trained = trained_length(&generation->recipe.curriculum, generation->snapshot.step);
    if (capacity > trained + 1)
        log_notice(session->log,
                   "the model was trained on %lld tokens at a time, so text beyond that length may be poor",
                   (long long)trained);
    return true;
}

/* Holds back a character whose bytes have not all come, unless the text is complete. */
static void text_print(Generation *generation, bool complete)
{
    Pool pool = {0};
    Text fresh = {generation->text.bytes + generation->printed, generation->text.size - generation->printed};
    fresh.size = complete ? fresh.size : text_settled_size(fresh);
    generation->printed += fresh.size;
    if (generation->session->world->rank == 0 && !generation->session->json && fresh.size) {
        Text valid = text_repair(&pool, fresh);
        fwrite(valid.bytes, 1, (size_t)valid.size, stdout);
        fflush(stdout);
    }
    pool_free(&pool);
}

static void reply_append(Generation *generation, Sample sample)
{
    generation->logprobs[generation->reply.count] = sample.logprob;
    generation->reply.ids[generation->reply.count++] = sample.id;
    Text piece = tokenizer_spell(&generation->tokenizer, sample.id);
    for (int64_t i = 0; i < piece.size; i++)
        POOL_APPEND(generation->session->pool, generation->text.bytes, generation->text.size, piece.bytes[i]);
    if (piece.size)
        text_print(generation, false);
}

static json_t *reply_describe(const Generation *generation, bool ended)
{
    json_t *ids = json_array();
    json_t *logprobs = json_array();
    for (int64_t i = 0; i < generation->reply.count; i++) {
        json_array_append_new(ids, json_integer(generation->reply.ids[i]));
        json_array_append_new(logprobs, json_real(generation->logprobs[i]));
    }
    Text text = text_repair(generation->session->pool, generation->text);
    return json_pack("{s:s%,s:o,s:o,s:s}", "text", text.bytes, (size_t)text.size, "ids", ids, "logprobs", logprobs,
                     "finish_reason", ended ? "stop" : "length");
}

static bool generation_run(Generation *generation, Error *error)
{
    const GenerateSettings *settings = generation->settings;
    const Session *session = generation->session;
    Sampling sampling = {settings->temperature, (uint64_t)settings->seed};
    float *scratch = POOL_NEW(session->pool, float, generation->model.vocabulary);
    generation->reply.ids = POOL_NEW(session->pool, int32_t, settings->max_tokens);
    generation->logprobs = POOL_NEW(session->pool, float, settings->max_tokens);

    bool ended = false;
    for (int64_t index = 0; !ended && index < settings->max_tokens; index++) {
        const float *logits = decoder_feed(&generation->decoder,
                                           index ? (Tokens){&generation->reply.ids[index - 1], 1} : generation->prompt);
        Sample sample = sampling_draw(&sampling, &generation->model, logits, index, scratch);
        if (!isfinite(sample.logprob))
            return FAIL_RUN(error, "the logits of %s are not finite; try an earlier checkpoint",
                            generation->snapshot.checkpoint.folder);
        reply_append(generation, sample);
        ended = sample.id == generation->tokenizer.end_token && !settings->ignore_eos;
    }
    if (generation->text.size)
        text_print(generation, true);
    if (session->json)
        session_print_json(session, reply_describe(generation, ended));
    else
        session_print(session, "\n");
    return true;
}

bool generate(const Session *session, const void *untyped, Error *error)
{
    Generation *generation = POOL_NEW(session->pool, Generation, 1);
    generation->session = session;
    generation->settings = untyped;
    return world_agree(session->world, model_open(generation, error), error) &&
           mesh_connect(session->pool, session->world, session->backend, &generation->place.mesh, error) &&
           world_agree(session->world, generation_prepare(generation, error), error) &&
           decoder_load(&generation->decoder, &generation->snapshot.checkpoint, error) &&
           generation_run(generation, error);
}
