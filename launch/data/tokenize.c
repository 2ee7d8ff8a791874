/* minx-data tokenize: prints the token ids of a file. */
#include "launch/data/commands.h"
#include "models/weights/assets/model_assets.h"

static void id_print(const Session *session, const char *key, int32_t id)
{
    session_print(session, id < 0 ? "\"%s\": null, " : "\"%s\": %d, ", key, id);
}

/* The JSON is written as it goes: a tree of it would take ten times the memory of the ids. */
bool command_tokenize(const Session *session, const DataSettings *settings, Error *error)
{
    if (!settings->file)
        return FAIL_INPUT(error, "there is nothing to tokenize; give --file");
    ModelAssets assets = {0};
    const char *pinned = NULL;
    Text text = {0};
    Tokens tokens = {0};
    bool ready =
        model_assets_from_tokenizer(session->pool, session->log, "", settings->input, &assets, &pinned, error) &&
        file_read(session->pool, settings->file, session->world->host_memory / 8, &text, error) &&
        tokenizer_encode(session->pool, &assets.tokenizer, text, &tokens, error);
    if (!world_all_ok(session->world, ready, error))
        return false;
    Tokenizer tokenizer = assets.tokenizer;
    if (session->json) {
        session_print(session, "{\"vocabulary\": %lld, ", (long long)tokenizer.vocab_size);
        id_print(session, "begin_token", tokenizer.prefix_token_id);
        id_print(session, "suffix_token", tokenizer.suffix_token_id);
        id_print(session, "end_token", tokenizer.eos_token_id);
        session_print(session, "\"ids\": [");
    }
    const char *separator = session->json ? ", " : " ";
    for (int64_t i = 0; i < tokens.count; i++)
        session_print(session, "%s%d", i ? separator : "", tokens.ids[i]);
    session_print(session, session->json ? "]}\n" : "\n");
    return true;
}
