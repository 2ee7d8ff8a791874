/* Converts between the runs of strings and the spans of the output. */
#include "data/jinja/runtime/provenance.h"

#include <stdlib.h>

#include "core/number.h"

static bool origin_equal(const TextOrigin *a, const TextOrigin *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* Returns the origin with the current iteration, and for the template's own text with the current message. */
static TextOrigin origin_stamp(const Jinja *jinja, TextOrigin origin)
{
    if (jinja->position.iteration)
        origin.iteration = jinja->position.iteration;
    if (origin.kind == ORIGIN_TEMPLATE && jinja->position.message)
        origin.message = jinja->position.message;
    return origin;
}

static const OriginRun *run_append(Jinja *jinja, const OriginRun *last, const char *start, TextOrigin origin)
{
    if (last && origin_equal(&last->origin, &origin))
        return last;
    OriginRun *run = JINJA_NEW(jinja, OriginRun, 1);
    *run = (OriginRun){last ? start : NULL, origin, last};
    return run;
}

const OriginRun *runs_of_origin(Jinja *jinja, TextOrigin origin)
{
    return jinja->tracks_origins ? run_append(jinja, NULL, NULL, origin) : NULL;
}

static const OriginRun *run_at(Jinja *jinja, const OriginRun *run, const char *byte)
{
    for (; run && run->start && run->start > byte; run = run->previous)
        jinja_count_steps(jinja, 1);
    return run;
}

/* Returns the spans of a non-empty string, in order. Most strings have only one, which `single` then holds. */
static OriginSpan *string_spans(Jinja *jinja, Value string, OriginSpan *single, int64_t *count)
{
    const OriginRun *last = run_at(jinja, string.runs, string.bytes + string.size - 1);
    *count = 1;
    for (const OriginRun *run = last; run && run->start && run->start > string.bytes; run = run->previous)
        (*count)++;
    OriginSpan *spans = *count == 1 ? single : JINJA_NEW(jinja, OriginSpan, *count);
    int64_t end = string.size;
    for (int64_t i = *count - 1; i >= 0; i--) {
        spans[i] = (OriginSpan){.end = end};
        if (last) {
            spans[i].first = i > 0 ? last->start - string.bytes : 0;
            spans[i].origin = last->origin;
            last = last->previous;
        }
        end = spans[i].first;
    }
    return spans;
}

const OriginRun *runs_append(Jinja *jinja, const OriginRun *last, Value string, const char *copy, bool stamps)
{
    if (!jinja->tracks_origins || string.kind != VALUE_STRING || !string.size)
        return last;
    OriginSpan single;
    int64_t count = 0;
    const OriginSpan *spans = string_spans(jinja, string, &single, &count);
    for (const OriginSpan *span = spans; span < spans + count; span++)
        last = run_append(jinja, last, copy + span->first, stamps ? origin_stamp(jinja, span->origin) : span->origin);
    return last;
}

const OriginRun *runs_capture(Jinja *jinja, int64_t start, const char *copy)
{
    int64_t first = jinja->span_count;
    while (first > 0 && jinja->spans[first - 1].end > start)
        first--;
    const OriginRun *last = NULL;
    for (int64_t i = first; i < jinja->span_count; i++)
        last = run_append(jinja, last, copy + max_i64(0, jinja->spans[i].first - start), jinja->spans[i].origin);
    if (first < jinja->span_count && jinja->spans[first].first < start)
        jinja->spans[first++].end = start;
    jinja->span_count = first;
    return last;
}

void spans_extend(Jinja *jinja, TextOrigin origin, int64_t size)
{
    if (!jinja->tracks_origins || !size)
        return;
    origin = origin_stamp(jinja, origin);
    if (jinja->position.generation)
        origin.generation = jinja->position.generation;
    if (jinja->span_count && origin_equal(&jinja->spans[jinja->span_count - 1].origin, &origin)) {
        jinja->spans[jinja->span_count - 1].end += size;
        return;
    }
    if (jinja->span_count == JINJA_MAX_SPANS)
        jinja_fail(jinja, "the template writes more than %s pieces of messages; shorten the conversation",
                   number_format_count(JINJA_MAX_SPANS).text);
    if (jinja->span_count == jinja->span_capacity) {
        jinja->span_capacity = 2 * jinja->span_capacity + 64;
        OriginSpan *larger = realloc(jinja->spans, (size_t)jinja->span_capacity * sizeof *larger);
        if (!larger)
            jinja_fail(jinja, "no memory is left for the template's output");
        jinja->spans = larger;
    }
    int64_t first = jinja->span_count ? jinja->spans[jinja->span_count - 1].end : 0;
    jinja->spans[jinja->span_count++] = (OriginSpan){first, first + size, origin};
}

void output_string(Jinja *jinja, Value string)
{
    OriginSpan single = {0, string.size};
    int64_t count = 1;
    const OriginSpan *spans =
        jinja->tracks_origins && string.size ? string_spans(jinja, string, &single, &count) : &single;
    TextOrigin saved_origin = jinja->output_origin;
    for (const OriginSpan *span = spans; span < spans + count; span++) {
        jinja->output_origin = span->origin;
        output_bytes(jinja, string.bytes + span->first, span->end - span->first);
    }
    jinja->output_origin = saved_origin;
}

void output_origin_follow(Jinja *jinja, Value value, int64_t at)
{
    const OriginRun *run = value.kind == VALUE_STRING ? run_at(jinja, value.runs, value.bytes + at) : value.runs;
    if (run)
        jinja->output_origin = run->origin;
}
