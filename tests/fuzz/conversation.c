/* Fuzzes the path from a record to its loss mask. The input is a record on one line, and then a chat template. */
#include "data/loss_mask/sft.h"

#include "core/text.h"
#include "data/chat/messages.h"
#include "data/formats/json_record.h"
#include "data/records/forms.h"

static Tokenizer tokenizer_with_template(const char *template)
{
    static Pool pool;
    static Tokenizer opened;
    ASSERT(opened.pipeline ||
           tokenizer_open(&pool, SOURCE_FOLDER "/tests/fixtures/tokenizers/llama3", &opened, &(Error){0}));
    Tokenizer tokenizer = opened;
    tokenizer.chat_template = template;
    return tokenizer;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    Pool pool = {0};
    Error error = {0};
    Text input = text_copy(&pool, (Text){(char *)bytes, (int64_t)size});
    Text line = text_slice(input, 0, (int64_t)strcspn(input.bytes, "\n"));
    Tokenizer tokenizer = tokenizer_with_template(input.bytes + line.size);
    ColumnMapping columns = {0};
    json_t *record = NULL;
    Example example;
    ChatFormat format;
    MaskedTokens conversation;
    if (line.size && json_record_parse(&pool, line, &record, &error) &&
        example_read(&pool, (FormSettings){.columns = &columns}, record, &example, &error) && example.chat.messages &&
        chat_format_open(&pool, &tokenizer, "fuzz", &format, &error)) {
        example.chat.max_steps = 200000; /* so that long loops do not slow the search */
        if (messages_normalize(&pool, &format, false, &example.chat, &error) &&
            sft_encode_chat(&pool, &format, example.chat, example.train_flags, &conversation, &error))
            ASSERT(memchr(conversation.loss_mask, true, (size_t)conversation.tokens.count));
        else
            ASSERT(error.kind == ERROR_INPUT);
    }
    pool_free(&pool);
    return 0;
}
