/* A rendered chat is a list of spans, each with its origin. A message's payload is the spans that show where it lies:
 * its content, its reasoning and its tool calls. A turn is an assistant's payload, with the syntax before it that the
 * generation prompt lacks, and the suffix after it up to the end-of-turn token. An iteration is one pass of the
 * template's loop over the messages. */
#include "data/loss_mask/assistant_turns.h"

#include <ctype.h>

#include "core/buffer.h"
#include "core/config/json.h"

/* The end of the text that asks a model for a turn. */
typedef struct {
    bool is_known;
    Text tail;   /* all that the template writes after the last message's payload */
    Text header; /* the part of that after its loop: the generation prompt */
} GenerationPrompt;

/* Many templates ask for a turn in another way if a switch says whether to reason. */
typedef enum { THINKING_AS_GIVEN, THINKING_ON, THINKING_OFF, THINKING_COUNT } Thinking;

typedef struct {
    Pool *pool;
    const ProbedTemplate *probed;
    const Chat *chat;
    Text text;
    const OriginSpan *spans;
    int64_t count;
    bool *is_payload;                                     /* [count] */
    GenerationPrompt prompts[ROLE_COUNT][THINKING_COUNT]; /* by the role before the turn */
} TurnSearch;

static json_t *message_at(const Chat *chat, int64_t index)
{
    return json_array_get(chat->messages, (size_t)index);
}

/* Marks the spans that are payload. A tool call's name is only the first time, since templates repeat it above the
 * result. */
static bool *payload_mark(Pool *pool, const Chat *chat, const RenderedChat *rendered)
{
    bool *is_payload = POOL_NEW(pool, bool, rendered->span_count);
    int32_t *last_call = POOL_NEW(pool, int32_t, (int64_t)json_array_size(chat->messages) + 1);
    for (int64_t i = 0; i < rendered->span_count; i++) {
        TextOrigin origin = rendered->spans[i].origin;
        is_payload[i] = origin.kind != ORIGIN_TEMPLATE && origin.kind != ORIGIN_OTHER;
        if (origin.kind == ORIGIN_TOOL_CALL_NAME) {
            is_payload[i] = origin.tool_call > last_call[origin.message];
            if (is_payload[i])
                last_call[origin.message] = origin.tool_call;
        }
    }
    return is_payload;
}

/* Returns the first or `last` special token that the template wrote within `bytes`, from the span `from` on. With
 * `wanted`, no other token will do. */
static Range special_find(const TurnSearch *search, int64_t from, Range bytes, const Text *wanted, bool last)
{
    Range found = {0};
    for (int64_t i = from; i < search->count && search->spans[i].first < range_end(bytes); i++) {
        if (search->spans[i].origin.kind != ORIGIN_TEMPLATE)
            continue;
        /* A token may be put together from pieces, as in '<|' + role + '|>'. */
        int64_t at = max_i64(bytes.first, search->spans[i].first);
        while (i + 1 < search->count && search->spans[i + 1].origin.kind == ORIGIN_TEMPLATE &&
               search->spans[i + 1].first < range_end(bytes))
            i++;
        for (int64_t end = min_i64(search->spans[i].end, range_end(bytes)); at < end;) {
            Range token = tokenizer_find_special(search->probed->tokenizer, text_slice(search->text, at, end));
            if (!token.count)
                break;
            token.first += at;
            at = range_end(token);
            if (!wanted || text_equal(*wanted, text_slice(search->text, token.first, at)))
                found = token;
            if (found.count && !last)
                return found;
        }
    }
    return found;
}

/* What lies between a message's last payload and the next payload of any. All but `span` are byte offsets. */
typedef struct {
    int64_t span; /* the first span after the payload */
    int64_t first;
    int64_t input;     /* where other input begins, such as a call's id */
    int64_t iteration; /* where the iteration that wrote the payload ends */
    int64_t outside;   /* where the next one begins */
    int64_t end;
    bool is_shared; /* that iteration writes the next payload too */
} Gap;

static Gap gap_after(const TurnSearch *search, int64_t span)
{
    enum { MAX_BEYOND = 256 }; /* bytes of later iterations, which need only show the token that they open with */
    int32_t iteration = search->spans[span].origin.iteration;
    int64_t first = search->spans[span].end;
    Gap gap = {.span = span + 1, .first = first, .input = first, .iteration = first, .outside = first, .end = first};
    for (span++; span < search->count && !search->is_payload[span] && gap.end - gap.outside < MAX_BEYOND; span++) {
        const OriginSpan *next = &search->spans[span];
        bool is_own = next->origin.iteration == iteration;
        if (gap.input == next->first && next->origin.kind == ORIGIN_TEMPLATE)
            gap.input = next->end;
        if (gap.iteration == next->first && is_own && iteration)
            gap.iteration = next->end;
        if (gap.outside == next->first && (is_own || !next->origin.iteration))
            gap.outside = next->end;
        gap.end = next->end;
    }
    gap.is_shared = span < search->count && search->is_payload[span] && iteration &&
                    search->spans[span].origin.iteration == iteration;
    return gap;
}

static Range range_between(int64_t first, int64_t end)
{
    return (Range){first, end - first};
}

/* The special token that stands at `at`, perhaps after white space. */
static Range special_at(const TurnSearch *search, const Gap *gap, int64_t at, const Text *wanted)
{
    Range token = special_find(search, gap->span, range_between(at, gap->end), wanted, false);
    while (at < token.first && isspace((unsigned char)search->text.bytes[at]))
        at++;
    return at == token.first ? token : (Range){0};
}

/* Returns the usual end-of-turn token, or else the last special token of the iteration, since a tool call or an earlier
 * turn may end in another. */
static Range end_token_find(const TurnSearch *search, const Gap *gap)
{
    const ProbedTemplate *probed = search->probed;
    if (!probed->end_of_turn.count)
        return (Range){0};
    Text usual = text_slice(probed->assistant_suffix, probed->end_of_turn.first, range_end(probed->end_of_turn));
    Range token = special_find(search, gap->span, range_between(gap->first, gap->outside), &usual, false);
    token = token.count ? token : special_at(search, gap, gap->outside, &usual);
    Range own = range_between(gap->first, gap->is_shared ? gap->input : gap->iteration);
    return token.count ? token : special_find(search, gap->span, own, NULL, true);
}

/* Sets the turn's end. Without a `token` of its own, a turn has its suffix, and a special token that opens the next
 * then ends it. */
static void turn_close(const TurnSearch *search, const Gap *gap, Range token, bool ends_in_content, AssistantTurn *turn)
{
    if (ends_in_content) {
        Text after = text_slice(search->text, gap->first, gap->input);
        turn->end = gap->first + text_common_prefix_size(search->probed->assistant_suffix, after);
    } else if (gap->is_shared) {
        turn->end = gap->first;
    } else {
        bool is_last = gap->outside == search->text.size;
        turn->end = is_last ? gap->end : gap->iteration;
    }
    if (!token.count && !gap->is_shared) {
        bool is_in_loop = search->spans[gap->span - 1].origin.iteration != 0;
        token = special_at(search, gap, is_in_loop ? gap->iteration : turn->end, NULL);
    }
    if (token.count)
        turn->end = range_end(token);
    turn->has_end_token = token.count > 0;
}

/* Returns the generation prompt that asks for `message`, by rendering the chat up to it. It is rendered once for each
 * role that may come before. */
static const GenerationPrompt *prompt_find(TurnSearch *search, int64_t message, Thinking thinking)
{
    ChatRole before = message ? message_role(message_at(search->chat, message - 1)) : ROLE_USER;
    GenerationPrompt *prompt = &search->prompts[before][thinking];
    if (prompt->is_known)
        return prompt;
    *prompt = (GenerationPrompt){true, text_of(""), text_of("")};
    Chat chat = *search->chat;
    RenderedChat rendered;
    chat.add_generation_prompt = true;
    if (thinking != THINKING_AS_GIVEN) {
        bool on = thinking == THINKING_ON;
        chat.variables = json_own(search->pool, json_pack("{s:b,s:b}", "enable_thinking", on, "thinking", on));
        json_object_update_missing(chat.variables, search->chat->variables);
    }
    chat.messages = message ? json_own(search->pool, json_array())
                            : probed_template_render_sample(search->pool, search->probed, "u", &rendered);
    for (int64_t i = 0; i < message; i++)
        json_array_append(chat.messages, message_at(search->chat, i));
    Error ignored; /* then no model is ever asked for this turn, and all that its iteration wrote counts */
    if (!probed_template_render(search->pool, search->probed, chat, &rendered, &ignored))
        return prompt;
    bool is_outside = true;
    for (int64_t i = rendered.span_count - 1; i >= 0 && rendered.spans[i].origin.kind == ORIGIN_TEMPLATE; i--) {
        is_outside &= !rendered.spans[i].origin.iteration;
        prompt->tail = text_from(rendered.text, rendered.spans[i].first);
        prompt->header = is_outside ? prompt->tail : prompt->header;
    }
    return prompt;
}

/* How much of a prompt stands at the start of a text, in whole tags and characters. */
static int64_t prompt_match(Text prompt, Text text)
{
    int64_t size = text_common_prefix_size(prompt, text);
    if (size == prompt.size)
        return size;
    for (int64_t at = size - 1; at >= 0 && !strchr(">]\n", prompt.bytes[at]); at--)
        if (prompt.bytes[at] == '<' || prompt.bytes[at] == '[')
            size = at;
    while (size > 0 && utf8_is_continuation(prompt.bytes[size]))
        size--;
    return size;
}

/* A generation prompt may go on after the line with the role, as with <think>. A turn that goes on otherwise was asked
 * for without that. */
static int64_t header_match(Text header, Text text)
{
    int64_t size = prompt_match(header, text);
    for (int64_t at = 2; size < header.size && at < size; at++)
        if (header.bytes[at - 1] == '\n' && header.bytes[at] != '\n' && strspn(header.bytes, "\n") < (size_t)at)
            return at;
    return size;
}

/* Returns where a model would begin to write the turn whose payload begins with the span `first`. If that is just
 * content, and no prompt leads up to it, the template has put something of its own in the place of earlier reasoning.
 */
static int64_t opening_find(TurnSearch *search, int64_t first, bool is_just_content)
{
    const OriginSpan *spans = search->spans;
    TextOrigin origin = spans[first].origin;
    int64_t gap = first;
    while (gap > 0 && !search->is_payload[gap - 1] &&
           (spans[gap - 1].origin.kind == ORIGIN_TEMPLATE || spans[gap - 1].origin.message == origin.message))
        gap--;
    int64_t own = first;
    while (own > gap && spans[own - 1].origin.iteration == origin.iteration)
        own--;
    Text before = text_slice(search->text, 0, spans[first].first);
    if (is_just_content && own && spans[own - 1].origin.iteration == origin.iteration && origin.iteration)
        return before.size; /* it goes on with a turn, after the results of its calls */
    Text opening = text_from(before, spans[own].first);
    for (Thinking thinking = 0; thinking < THINKING_COUNT; thinking++) {
        Text header = prompt_find(search, origin.message - 1, thinking)->header;
        if (!header.size)
            break;
        if (text_common_prefix_size(header, opening) == header.size)
            return spans[own].first + header.size;
    }
    const GenerationPrompt *prompt = prompt_find(search, origin.message - 1, THINKING_AS_GIVEN);
    int64_t header = header_match(prompt->header, opening);
    if (header)
        return is_just_content ? before.size : spans[own].first + header;
    return max_i64(spans[own].first,
                   spans[gap].first + prompt_match(prompt->tail, text_from(before, spans[gap].first)));
}

/* Around reasoning and calls a template writes syntax, which the model must learn too. */
static bool message_is_plain(const json_t *message)
{
    static const char *const keys[] = {"tool_calls", "reasoning_content", "reasoning", "thinking"};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const json_t *value = json_object_get(message, keys[i]);
        if (json_string_length(value) || json_array_size(value) || json_object_size(value))
            return false;
    }
    return true;
}

/* Returns the turn whose payload runs from the span `first` to `last`, with no other message's between them. */
static AssistantTurn turn_around(TurnSearch *search, int64_t first, int64_t last)
{
    TextOrigin origin = search->spans[last].origin;
    Gap gap = gap_after(search, last);
    Range token = end_token_find(search, &gap);
    AssistantTurn turn = {.message = origin.message - 1, .first = search->spans[first].first, .content_end = gap.first};
    turn_close(search, &gap, token, origin.kind == ORIGIN_CONTENT, &turn);
    /* Content may hold reasoning too, which a template then takes apart. */
    bool is_whole = token.first - gap.first <= search->probed->end_of_turn.first;
    for (int64_t i = first; i <= last; i++)
        is_whole &= search->spans[i].origin.kind == ORIGIN_CONTENT;
    if (!is_whole || !message_is_plain(message_at(search->chat, turn.message)))
        turn.first = opening_find(search, first, is_whole);
    return turn;
}

/* A turn without payload has only its end. `last` is the last span that its iteration wrote. */
static AssistantTurn empty_turn_find(const TurnSearch *search, int64_t last)
{
    const OriginSpan *spans = search->spans;
    const ProbedTemplate *probed = search->probed;
    int64_t first = last;
    while (first > 0 && spans[first - 1].origin.message == spans[last].origin.message)
        first--;
    Range own = range_between(spans[first].first, spans[last].end);
    AssistantTurn turn = {.message = spans[last].origin.message - 1, .first = range_end(own)};
    Text usual = text_slice(probed->assistant_suffix, probed->end_of_turn.first, range_end(probed->end_of_turn));
    Range token = special_find(search, first, own, &usual, true);
    Gap gap = gap_after(search, last);
    Range later = end_token_find(search, &gap);
    if (!token.count)
        token = later.count || !usual.size ? later : special_find(search, first, own, NULL, true);
    /* Before that comes as much of the usual suffix as is there. */
    Text suffix = text_slice(probed->assistant_suffix, 0,
                             token.count ? probed->end_of_turn.first : probed->assistant_suffix.size);
    turn.first = token.count ? token.first : turn.first;
    while (suffix.size > turn.first - own.first ||
           !text_equal(suffix, text_slice(search->text, turn.first - suffix.size, turn.first)))
        suffix.size--;
    turn.first -= suffix.size;
    turn.content_end = turn.first;
    turn_close(search, &gap, token, false, &turn);
    return turn;
}

/* Returns the last span of the payload that begins at `first`, before any other message's. */
static int64_t payload_last_span(const TurnSearch *search, int64_t first)
{
    int64_t last = first;
    for (int64_t i = first; i < search->count; i++) {
        if (!search->is_payload[i])
            continue;
        if (search->spans[i].origin.message != search->spans[first].origin.message)
            break;
        last = i;
    }
    return last;
}

static int turns_compare(const void *a, const void *b)
{
    int64_t distance = ((const AssistantTurn *)a)->first - ((const AssistantTurn *)b)->first;
    return (distance > 0) - (distance < 0);
}

AssistantTurns assistant_turns_find(Pool *pool, const ProbedTemplate *probed, const Chat *chat,
                                    const RenderedChat *rendered)
{
    TurnSearch search = {.pool = pool,
                         .probed = probed,
                         .chat = chat,
                         .text = rendered->text,
                         .spans = rendered->spans,
                         .count = rendered->span_count,
                         .is_payload = payload_mark(pool, chat, rendered)};
    int64_t messages = (int64_t)json_array_size(chat->messages);
    /* These go by an origin's `message`, which counts from 1. `after_last` follows the last span that the template
     * wrote for it. */
    bool *has_payload = POOL_NEW(pool, bool, messages + 1);
    int64_t *after_last = POOL_NEW(pool, int64_t, messages + 1);
    AssistantTurns turns = {0};
    for (int64_t first = 0; first < search.count; first++) {
        int32_t message = search.spans[first].origin.message;
        if (search.spans[first].origin.kind == ORIGIN_TEMPLATE)
            after_last[message] = first + 1;
        if (!search.is_payload[first] || message_role(message_at(chat, message - 1)) != ROLE_ASSISTANT)
            continue;
        int64_t last = payload_last_span(&search, first);
        POOL_APPEND(pool, turns.items, turns.count, turn_around(&search, first, last));
        has_payload[message] = true;
        first = last;
    }
    for (int64_t message = 1; message <= messages; message++)
        if (!has_payload[message] && after_last[message] &&
            message_role(message_at(chat, message - 1)) == ROLE_ASSISTANT)
            POOL_APPEND(pool, turns.items, turns.count, empty_turn_find(&search, after_last[message] - 1));
    if (turns.count)
        qsort(turns.items, (size_t)turns.count, sizeof *turns.items, turns_compare);
    return turns;
}

AssistantTurns assistant_turns_from_generation_tags(Pool *pool, const Chat *chat, const RenderedChat *rendered)
{
    AssistantTurns turns = {0};
    int64_t latest = -1; /* a block that no message shows in belongs to the assistant's last */
    for (int64_t i = 0; i < rendered->span_count; i++) {
        const OriginSpan *span = &rendered->spans[i];
        bool is_assistant =
            span->origin.message && message_role(message_at(chat, span->origin.message - 1)) == ROLE_ASSISTANT;
        latest = is_assistant ? span->origin.message - 1 : latest;
        if (!span->origin.generation)
            continue;
        if (!turns.count || span[-1].origin.generation != span->origin.generation)
            POOL_APPEND(pool, turns.items, turns.count, ((AssistantTurn){.first = span->first}));
        AssistantTurn *turn = &turns.items[turns.count - 1];
        turn->message = latest;
        turn->content_end = span->end;
        turn->end = span->end;
    }
    return turns;
}
