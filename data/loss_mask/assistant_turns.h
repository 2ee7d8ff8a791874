/* Where the assistant's turns lie in a rendering. That follows from the origins of its bytes, and only the template's
 * own text is ever looked at, so nothing that a message spells can move a turn. */
#pragma once

#include "data/chat/messages.h"

/* Offsets in the rendering. A template may write a turn in several such stretches, around the results of its calls. */
typedef struct {
    int64_t message;
    int64_t first;
    int64_t content_end; /* the end of what the message holds; the template's closing follows */
    int64_t end;
    bool has_end_token; /* it ends with a special token */
} AssistantTurn;

typedef struct {
    AssistantTurn *items; /* in the order of the text */
    int64_t count;
} AssistantTurns;

/* From where a model would begin to write to the token with which it would stop. `traced` is the chat's rendering. */
AssistantTurns assistant_turns_find(Pool *pool, const ProbedTemplate *probed, const Chat *chat,
                                    const RenderedChat *rendered);

/* The template's {% generation %} blocks instead. */
AssistantTurns assistant_turns_from_generation_tags(Pool *pool, const Chat *chat, const RenderedChat *rendered);
