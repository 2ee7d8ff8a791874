/* Normalises the messages, renders them, tokenizes the text and adds the images. */
#include "launch/common/text/chat_prompt.h"

#include "data/chat/messages.h"

/* It also adds the images that the messages name to the prompt's. */
static bool conversation_render(Pool *pool, const Inference *inference, ChatPrompt *prompt, Text *text, Error *error)
{
    bool has_vision = inference->model.vision != NULL;
    StringList *locations = &prompt->images.locations;
    if (!messages_normalize(pool, prompt->format, has_vision, &prompt->chat, error))
        return false;
    if (has_vision &&
        !image_chat_normalize(pool, inference->image_chat, *locations, &prompt->chat.messages, locations, error))
        return false;
    return messages_render(pool, prompt->format, &prompt->chat, text, error);
}

/* Drops the BOS token that the tokenizer added if the template has written one too. */
static void double_bos_drop(const Tokenizer *tokenizer, Tokens *tokens)
{
    if (tokens->count > 1 && tokens->ids[1] == tokenizer->prefix_token_id)
        *tokens = (Tokens){tokens->ids + 1, tokens->count - 1};
}

bool prompt_from_chat(Pool *pool, const Inference *inference, ChatPrompt prompt, Tokens *tokens, EncoderInputs *images,
                      Error *error)
{
    Pool scratch = {0};
    Text text;
    bool ok = conversation_render(&scratch, inference, &prompt, &text, error) &&
              prompt_from_text(pool, inference, text, prompt.add_special_tokens, tokens, error);
    if (ok && inference->model.vision && prompt.add_special_tokens)
        double_bos_drop(&inference->assets.tokenizer, tokens);
    ok = ok && prompt_add_images(pool, inference, prompt.images, tokens, images, error);
    pool_free(&scratch);
    return ok;
}
