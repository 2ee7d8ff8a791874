/* Stops against a plain search of the whole text. */
#include "core/math/rng.h"
#include "core/text.h"
#include "launch/common/text/detokenizer.h"
#include "tests/support/suite.h"

SUITE(stops);

enum { MAX_STOPS = 5, MAX_TEXT = 120 };

/* Few letters give many partial matches. */
static Text text_draw(Rng *rng, int64_t least, int64_t most)
{
    Text text = {POOL_NEW(test_pool(), char, most + 1), rng_integer(rng, least, most)};
    for (int64_t i = 0; i < text.size; i++)
        text.bytes[i] = rng_one_in(rng, 4) ? 'b' : 'a';
    return text;
}

static bool text_ends_with(Text text, Text end)
{
    return end.size <= text.size && text_equal(text_from(text, text.size - end.size), end);
}

static int64_t longest_start(Text text, Text stop)
{
    int64_t size = stop.size;
    while (!text_ends_with(text, text_slice(stop, 0, size)))
        size--;
    return size;
}

Test(stops, a_search_in_any_pieces_finds_what_a_plain_one_does)
{
    for (int seed = 0; seed < 2000; seed++) {
        Rng rng = rng_create("stop search", seed);
        StopString stop = stop_string_compile(test_pool(), text_draw(&rng, 1, 9));
        Text text = text_draw(&rng, 0, MAX_TEXT);
        int32_t matched = 0;
        bool agrees = true;
        for (int64_t first = 0, end; first < text.size; first = end) {
            end = rng_integer(&rng, first, min_i64(first + 8, text.size));
            int64_t expected = 0;
            for (int64_t size = end; size > first; size--)
                expected = text_ends_with(text_slice(text, 0, size), stop.text) ? size - first : expected;
            agrees &= stop_string_search(&stop, &matched, text_slice(text, first, end)) == expected &&
                      matched == longest_start(text_slice(text, 0, end), stop.text);
        }
        if (!agrees)
            cr_assert_fail("seed %d", seed);
    }
}

Test(stops, a_reply_ends_at_the_first_stop_and_holds_back_only_what_could_become_one)
{
    Tokenizer bytes;
    ASSERT_OK(tokenizer_open(test_pool(), TOKENIZER_BYTES, &bytes, test_error()));
    int cut = 0;
    for (int seed = 0; seed < 500; seed++) {
        Rng rng = rng_create("stopped replies", seed);
        StopString stops[MAX_STOPS];
        DetokenizerSettings settings = {.tokenizer = &bytes,
                                        .config = &(GenerationConfig){.max_length = LENGTH_UNSET},
                                        .stops = stops,
                                        .stop_count = rng_integer(&rng, 1, MAX_STOPS)};
        for (int i = 0; i < settings.stop_count; i++)
            stops[i] = stop_string_compile(test_pool(), text_draw(&rng, 5, 14));
        Text reply = text_draw(&rng, 0, MAX_TEXT);
        Detokenizer detokenizer = detokenizer_create(test_pool(), settings, (Tokens){0}, (Text){0});
        bool goes_on = true;
        for (int64_t size = 1; goes_on && size <= reply.size; size++) {
            int64_t found = 0;
            int64_t held = 0;
            for (int i = 0; i < settings.stop_count; i++) {
                int64_t start = longest_start(text_slice(reply, 0, size), stops[i].text);
                found = max_i64(found, start == stops[i].text.size ? start : 0);
                held = max_i64(held, start);
            }
            goes_on = detokenizer_add(&detokenizer, reply.bytes[size - 1]);
            if (goes_on != !found || !text_equal(detokenizer.text, text_slice(reply, 0, size - found)) ||
                detokenizer_safe_size(&detokenizer) != size - (found ? found : held))
                cr_assert_fail("seed %d, byte %d", seed, (int)size);
        }
        cut += !goes_on;
    }
    cr_expect(cut > 100 && cut < 480, "%d replies were cut", cut);
}
