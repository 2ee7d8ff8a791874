#include "launch/common/chat_prompt.h"

#include "data/messages.h"

bool prompt_of_chat(Pool *pool, const Inference *inference, ChatPrompt prompt, Tokens *tokens, Exhibits *exhibits,
                    Error *error)
{
    bool has_images = inference->model.vision != NULL;
    int32_t begin = inference->companions.tokenizer.begin_token;
    Names *locations = &prompt.images.locations;
    Pool scratch = {0};
    Text text;
    bool ok = messages_normalize(&scratch, prompt.format, has_images, &prompt.chat, error) &&
              (!has_images || image_chat_settle(&scratch, inference->image_chat, *locations, &prompt.chat.messages,
                                                locations, error)) &&
              messages_render(&scratch, prompt.format, &prompt.chat, &text, error) &&
              prompt_of_text(pool, inference, text, prompt.add_special_tokens, tokens, error);
    if (ok && has_images && prompt.add_special_tokens && tokens->count > 1 && tokens->ids[1] == begin)
        *tokens = (Tokens){tokens->ids + 1, tokens->count - 1};
    ok = ok && prompt_add_images(pool, inference, prompt.images, tokens, exhibits, error);
    pool_free(&scratch);
    return ok;
}
