#include "data/loss_mask/assistant_turns.h"

#include <ctype.h>

#include "core/buffer.h"
#include "core/config/json.h"

/* The end of the text that asks a model for a turn. */
typedef struct {
    bool is_known;
    Text tail;   /* all that the template writes after the last message's words */
    Text header; /* the part of that after its loop: the generation prompt */
} Prompt;

/* Many templates ask for a turn in another way if a switch says whether to reason. */
typedef enum { THINKING_AS_GIVEN, THINKING_ON, THINKING_OFF, THINKINGS } Thinking;

typedef struct {
    Pool *pool;
    const ProbedTemplate *probed;
    const Chat *chat;
    Text text;
    const OriginSpan *spans;
    int64_t count;
    bool *is_words;                        /* for each span: whether it shows where its message lies */
    Prompt prompts[ROLE_COUNT][THINKINGS]; /* by the role before the turn */
} Search;

static json_t *message_at(const Chat *chat, int64_t index)
{
    return json_array_get(chat->messages, (size_t)index);
}

/* A call's name marks its turn only the first time, since templates repeat it above the result. */
static bool *words_find(Pool *pool, const Chat *chat, const RenderedChat *rendered)
{
    bool *is_words = POOL_NEW(pool, bool, rendered->span_count);
    int32_t *named = POOL_NEW(pool, int32_t, (int64_t)json_array_size(chat->messages) + 1);
    for (int64_t i = 0; i < rendered->span_count; i++) {
        TextOrigin origin = rendered->spans[i].origin;
        is_words[i] = origin.kind != ORIGIN_TEMPLATE && origin.kind != ORIGIN_OTHER;
        if (origin.kind == ORIGIN_TOOL_CALL_NAME) {
            is_words[i] = origin.tool_call > named[origin.message];
            named[origin.message] = is_words[i] ? origin.tool_call : named[origin.message];
        }
    }
    return is_words;
}

/* The first or last special token that the template wrote within `bytes`, from the span `from` on. With `wanted`, no
 * other token will do. */
static Range special_find(const Search *search, int64_t from, Range bytes, const Text *wanted, bool last)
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
            found = !wanted || text_equal(*wanted, text_slice(search->text, token.first, at)) ? token : found;
            if (found.count && !last)
                return found;
        }
    }
    return found;
}

/* What lies between a message's last words and the next words of any. */
typedef struct {
    int64_t span; /* the first after the words */
    int64_t first;
    int64_t input;     /* where other input begins, such as a call's id */
    int64_t iteration; /* where the iteration that wrote the words ends */
    int64_t outside;   /* where the next one begins */
    int64_t end;
    bool is_shared; /* that iteration writes the next words too */
} Gap;

static Gap gap_after(const Search *search, int64_t span)
{
    enum { MAX_BEYOND = 256 }; /* bytes of later iterations, which need only show the token that they open with */
    int32_t iteration = search->spans[span].origin.iteration;
    int64_t first = search->spans[span].end;
    Gap gap = {.span = span + 1, .first = first, .input = first, .iteration = first, .outside = first, .end = first};
    for (span++; span < search->count && !search->is_words[span] && gap.end - gap.outside < MAX_BEYOND; span++) {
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
    gap.is_shared = span < search->count && search->is_words[span] && iteration &&
                    search->spans[span].origin.iteration == iteration;
    return gap;
}

static Range range_between(int64_t first, int64_t end)
{
    return (Range){first, end - first};
}

/* The special token that stands at `at`, perhaps after white space. */
static Range special_at(const Search *search, const Gap *gap, int64_t at, const Text *wanted)
{
    Range token = special_find(search, gap->span, range_between(at, gap->end), wanted, false);
    while (at < token.first && isspace((unsigned char)search->text.bytes[at]))
        at++;
    return at == token.first ? token : (Range){0};
}

/* The usual end of a turn; or else the last token of the iteration, since a call or an earlier turn may end in another.
 */
static Range end_token_find(const Search *search, const Gap *gap)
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

/* Without a token of its own, a turn has its closing text, and a special token that opens the next then ends it. */
static void turn_close(const Search *search, const Gap *gap, Range token, bool ends_in_words, AssistantTurn *turn)
{
    bool is_last = gap->outside == search->text.size;
    turn->end = gap->is_shared ? gap->first : is_last ? gap->end : gap->iteration;
    if (ends_in_words)
        turn->end = gap->first + text_common_prefix_size(search->probed->assistant_suffix,
                                                         text_slice(search->text, gap->first, gap->input));
    if (!token.count && !gap->is_shared)
        token =
            special_at(search, gap, search->spans[gap->span - 1].origin.iteration ? gap->iteration : turn->end, NULL);
    turn->end = token.count ? range_end(token) : turn->end;
    turn->has_end_token = token.count > 0;
}

static const Prompt *prompt_find(Search *search, int64_t message, Thinking thinking)
{
    ChatRole before = message ? message_role(message_at(search->chat, message - 1)) : ROLE_USER;
    Prompt *prompt = &search->prompts[before][thinking];
    if (prompt->is_known)
        return prompt;
    *prompt = (Prompt){true, text_of(""), text_of("")};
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
    Error refusal; /* then no model is ever asked for this turn, and all that its iteration wrote counts */
    if (!probed_template_render(search->pool, search->probed, chat, &rendered, &refusal))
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
        size = prompt.bytes[at] == '<' || prompt.bytes[at] == '[' ? at : size;
    while (size > 0 && (prompt.bytes[size] & 0xc0) == 0x80)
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

/* Where a model would begin to write the turn whose words begin with the span `first`. If those are just content,
 * and no prompt leads up to them, the template has put something of its own in the place of earlier reasoning. */
static int64_t opening_find(Search *search, int64_t first, bool is_just_content)
{
    const OriginSpan *spans = search->spans;
    TextOrigin words = spans[first].origin;
    int64_t gap = first;
    while (gap > 0 && !search->is_words[gap - 1] &&
           (spans[gap - 1].origin.kind == ORIGIN_TEMPLATE || spans[gap - 1].origin.message == words.message))
        gap--;
    int64_t own = first;
    while (own > gap && spans[own - 1].origin.iteration == words.iteration)
        own--;
    Text before = text_slice(search->text, 0, spans[first].first);
    if (is_just_content && own && spans[own - 1].origin.iteration == words.iteration && words.iteration)
        return before.size; /* it goes on with a turn, after the results of its calls */
    Text opening = text_from(before, spans[own].first);
    for (Thinking thinking = 0; thinking < THINKINGS; thinking++) {
        Text header = prompt_find(search, words.message - 1, thinking)->header;
        if (!header.size)
            break;
        if (text_common_prefix_size(header, opening) == header.size)
            return spans[own].first + header.size;
    }
    const Prompt *prompt = prompt_find(search, words.message - 1, THINKING_AS_GIVEN);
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

/* The spans `first` and `last` hold words of one message, and no other's lie between them. */
static AssistantTurn turn_around(Search *search, int64_t first, int64_t last)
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

/* A turn without words has only its end. `last` is the last span that its iteration wrote. */
static AssistantTurn turn_of_silence(const Search *search, int64_t last)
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
    token = token.count ? token : later.count || !usual.size ? later : special_find(search, first, own, NULL, true);
    /* Before that comes as much of the usual closing as is there. */
    Text closing = text_slice(probed->assistant_suffix, 0,
                              token.count ? probed->end_of_turn.first : probed->assistant_suffix.size);
    turn.first = token.count ? token.first : turn.first;
    while (closing.size > turn.first - own.first ||
           !text_equal(closing, text_slice(search->text, turn.first - closing.size, turn.first)))
        closing.size--;
    turn.content_end = turn.first -= closing.size;
    turn_close(search, &gap, token, false, &turn);
    return turn;
}

static int turns_compare(const void *a, const void *b)
{
    int64_t distance = ((const AssistantTurn *)a)->first - ((const AssistantTurn *)b)->first;
    return (distance > 0) - (distance < 0);
}

AssistantTurns assistant_turns_find(Pool *pool, const ProbedTemplate *probed, const Chat *chat,
                                    const RenderedChat *rendered)
{
    Search search = {.pool = pool,
                     .probed = probed,
                     .chat = chat,
                     .text = rendered->text,
                     .spans = rendered->spans,
                     .count = rendered->span_count,
                     .is_words = words_find(pool, chat, rendered)};
    int64_t messages = (int64_t)json_array_size(chat->messages);
    bool *has_words = POOL_NEW(pool, bool, messages + 1);
    int64_t *after_last = POOL_NEW(pool, int64_t, messages + 1);
    AssistantTurns turns = {0};
    for (int64_t first = 0; first < search.count; first++) {
        int32_t message = search.spans[first].origin.message;
        after_last[message] = search.spans[first].origin.kind == ORIGIN_TEMPLATE ? first + 1 : after_last[message];
        if (!search.is_words[first] || message_role(message_at(chat, message - 1)) != ROLE_ASSISTANT)
            continue;
        int64_t last = first;
        for (int64_t i = first; i < search.count && (!search.is_words[i] || search.spans[i].origin.message == message);
             i++)
            last = search.is_words[i] ? i : last;
        POOL_APPEND(pool, turns.items, turns.count, turn_around(&search, first, last));
        has_words[message] = true;
        first = last;
    }
    for (int64_t message = 1; message <= messages; message++)
        if (!has_words[message] && after_last[message] && message_role(message_at(chat, message - 1)) == ROLE_ASSISTANT)
            POOL_APPEND(pool, turns.items, turns.count, turn_of_silence(&search, after_last[message] - 1));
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
        turn->content_end = turn->end = span->end;
    }
    return turns;
}
