#include "launch/data/commands.h"
#include "models/weights/companions.h"

static void id_print(const Session *session, const char *key, int32_t id)
{
    session_print(session, id < 0 ? "\"%s\": null, " : "\"%s\": %d, ", key, id);
}

/* The JSON is written as it goes: a tree of it would take ten times the memory of the ids. */
bool tokenize(const Session *session, const DataSettings *settings, Error *error)
{
    if (!settings->file)
        return FAIL_INPUT(error, "there is nothing to tokenize; give --file");
    Companions companions = {0};
    const char *pinned = NULL;
    Text text = {0};
    Tokens tokens = {0};
    bool ready =
        companions_of_tokenizer(session->pool, session->log, "", settings->subject, &companions, &pinned, error) &&
        file_read(session->pool, settings->file, session->world->memory / 8, &text, error) &&
        tokenizer_encode_checked(session->pool, &companions.tokenizer, text, &tokens, error);
    if (!world_agree(session->world, ready, error))
        return false;
    Tokenizer tokenizer = companions.tokenizer;
    if (session->json) {
        session_print(session, "{\"vocabulary\": %lld, ", (long long)tokenizer.vocabulary);
        id_print(session, "begin_token", tokenizer.begin_token);
        id_print(session, "suffix_token", tokenizer.suffix_token);
        id_print(session, "end_token", tokenizer.end_token);
        session_print(session, "\"ids\": [");
    }
    for (int64_t i = 0; i < tokens.count; i++)
        session_print(session, !i ? "%d" : session->json ? ", %d" : " %d", tokens.ids[i]);
    session_print(session, session->json ? "]}\n" : "\n");
    return true;
}
