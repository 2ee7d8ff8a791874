/* Finds the assistant's turns in a rendered chat, for the loss mask. They follow from the origins of its bytes, and
 * only the template's own text is ever searched, so nothing that a message spells can move a turn. */
#pragma once

#include "data/chat/messages.h"

/* Byte offsets in the rendered chat. A template may write one turn as several of these, around the results of its tool
 * calls. */
typedef struct {
    int64_t message;
    int64_t first;
    int64_t content_end; /* the end of what the message holds; the template's suffix follows */
    int64_t end;
    bool has_end_token; /* it ends with a special token */
} AssistantTurn;

typedef struct {
    AssistantTurn *items; /* in the order of the text */
    int64_t count;
} AssistantTurns;

/* Finds each turn from where a model would begin to write to the token with which it would stop. */
AssistantTurns assistant_turns_find(Pool *pool, const ProbedTemplate *probed, const Chat *chat,
                                    const RenderedChat *rendered);

/* Takes the template's {% generation %} blocks as the turns. */
AssistantTurns assistant_turns_from_generation_tags(Pool *pool, const Chat *chat, const RenderedChat *rendered);
