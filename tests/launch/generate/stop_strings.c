/* Stop strings in streamed text, against a naive search of the whole text. */
#include "core/math/rng.h"
#include "core/text.h"
#include "launch/common/text/detokenizer.h"
#include "tests/support/suite.h"

SUITE(stop_strings);

enum { MAX_STOPS = 5, MAX_TEXT = 120 };

/* Few letters give many partial matches. */
static Text text_random(Rng *rng, int64_t min_size, int64_t max_size)
{
    Text text = {POOL_NEW(test_pool(), char, max_size + 1), rng_integer(rng, min_size, max_size)};
    for (int64_t i = 0; i < text.size; i++)
        text.bytes[i] = rng_one_in(rng, 4) ? 'b' : 'a';
    return text;
}

static bool text_ends_with(Text text, Text end)
{
    return end.size <= text.size && text_equal(text_from(text, text.size - end.size), end);
}

/* Returns the size of the longest prefix of `stop` that `text` ends with. */
static int64_t longest_partial_match(Text text, Text stop)
{
    int64_t size = stop.size;
    while (!text_ends_with(text, text_slice(stop, 0, size)))
        size--;
    return size;
}

Test(stop_strings, a_search_in_any_pieces_finds_what_a_naive_one_does)
{
    for (int seed = 0; seed < 2000; seed++) {
        Rng rng = rng_create("stop search", seed);
        StopString stop = stop_string_compile(test_pool(), text_random(&rng, 1, 9));
        Text text = text_random(&rng, 0, MAX_TEXT);
        int32_t matched = 0;
        bool agrees = true;
        for (int64_t first = 0; first < text.size;) {
            int64_t end = rng_integer(&rng, first, min_i64(first + 8, text.size));
            int64_t expected = 0;
            for (int64_t size = end; size > first; size--)
                if (text_ends_with(text_slice(text, 0, size), stop.text))
                    expected = size - first;
            agrees &= stop_string_search(&stop, &matched, text_slice(text, first, end)) == expected &&
                      matched == longest_partial_match(text_slice(text, 0, end), stop.text);
            first = end;
        }
        if (!agrees)
            cr_assert_fail("seed %d", seed);
    }
}

Test(stop_strings, an_output_ends_at_the_first_stop_and_holds_back_only_what_could_become_one)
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
            stops[i] = stop_string_compile(test_pool(), text_random(&rng, 5, 14));
        Text output = text_random(&rng, 0, MAX_TEXT);
        Detokenizer detokenizer = detokenizer_create(test_pool(), settings, (Tokens){0}, (Text){0});
        bool continues = true;
        for (int64_t size = 1; continues && size <= output.size; size++) {
            int64_t found = 0;
            int64_t held = 0;
            for (int i = 0; i < settings.stop_count; i++) {
                int64_t start = longest_partial_match(text_slice(output, 0, size), stops[i].text);
                found = max_i64(found, start == stops[i].text.size ? start : 0);
                held = max_i64(held, start);
            }
            continues = detokenizer_add(&detokenizer, output.bytes[size - 1]);
            if (continues != !found || !text_equal(detokenizer.text, text_slice(output, 0, size - found)) ||
                detokenizer_safe_size(&detokenizer) != size - (found ? found : held))
                cr_assert_fail("seed %d, byte %d", seed, (int)size);
        }
        if (!continues)
            cut++;
    }
    cr_expect(cut > 100 && cut < 480, "%d outputs were cut", cut);
}
