#include "launch/common/text/chat_prompt.h"

#include "data/chat/messages.h"

bool prompt_from_chat(Pool *pool, const Inference *inference, ChatPrompt prompt, Tokens *tokens,
                      EncoderInputs *exhibits, Error *error)
{
    bool has_images = inference->model.vision != NULL;
    int32_t begin = inference->assets.tokenizer.prefix_token_id;
    StringList *locations = &prompt.images.locations;
    Pool scratch = {0};
    Text text;
    bool ok = messages_normalize(&scratch, prompt.format, has_images, &prompt.chat, error) &&
              (!has_images || image_chat_normalize(&scratch, inference->image_chat, *locations, &prompt.chat.messages,
                                                   locations, error)) &&
              messages_render(&scratch, prompt.format, &prompt.chat, &text, error) &&
              prompt_from_text(pool, inference, text, prompt.add_special_tokens, tokens, error);
    if (ok && has_images && prompt.add_special_tokens && tokens->count > 1 && tokens->ids[1] == begin)
        *tokens = (Tokens){tokens->ids + 1, tokens->count - 1};
    ok = ok && prompt_add_images(pool, inference, prompt.images, tokens, exhibits, error);
    pool_free(&scratch);
    return ok;
}
