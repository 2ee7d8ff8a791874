/* SFT: which tokens of a conversation are trained on, and how conversations are packed. */
#include "core/math/rng.h"
#include "data/packing/packed_rows.h"
#include "kernels/ops.h"
#include "tests/data/support/masked_text.h"

SUITE(sft);

/* The fixture without its generation tags, which would decide the mask. */
static const char *qwen3_untagged(void)
{
    const char *source = text_get(TEMPLATES "qwen3.jinja").bytes;
    const char *opening = strstr(source, "generation %}");
    const char *body = opening + strlen("generation");
    const char *closing = strstr(body, "endgeneration");
    text_put("untagged.jinja", pool_format(test_pool(), "%.*sif true%.*sendif%s", (int)(opening - source), source,
                                           (int)(closing - body), body, closing + strlen("endgeneration")));
    return "untagged.jinja";
}

Test(sft, only_the_assistant_is_trained_with_one_bos_and_a_fixed_date)
{
    cr_expect_str_eq(
        chat_masked_text(
            tokenizer_make("llama3"), TEMPLATES "llama3.jinja",
            TURN("system", "Add.") "," TURN("user", "Say Two") "," TURN("assistant", " Two ") "," TURN(
                "user", "Two") "," CALL "," TURN("tool", "3") "," TURN("assistant", "Two") "," TURN("user", "Thanks")),
        "<s><|start_header_id|>system<|end_header_id|>\n\nDate: 26 Jul 2024\n\nAdd.<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nSay Two<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n«Two<|eot_id|>»"
        "<|start_header_id|>user<|end_header_id|>\n\nTwo<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n«{\"name\": \"add\", \"parameters\": {\"a\": 1}}<|eom_id|>»"
        "<|start_header_id|>ipython<|end_header_id|>\n\n\"3\"<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n«Two<|eot_id|>»"
        "<|start_header_id|>user<|end_header_id|>\n\nThanks<|eot_id|>");
}

Test(sft, a_template_that_writes_no_bos_gets_none_as_in_generation)
{
    cr_expect_str_eq(
        chat_masked_text(tokenizer_make("llama3"), qwen3_untagged(), TURN("user", "A") "," TURN("assistant", "B")),
        "<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n«B<|im_end|>»\n");
}

Test(sft, masks_hold_where_a_template_rewrites_earlier_turns)
{
    const char *tokenizer = tokenizer_make("qwen");
    cr_expect_str_eq(
        chat_masked_text(
            tokenizer, qwen3_untagged(),
            TURN("user", "A") "," TURN("assistant", "<think>\\nhm\\n</think>\\n\\nB") "," TURN("user", "C") "," TURN(
                "assistant", "") "," TURN("user", "D") "," CALL
                                                       "," TURN("tool", "3") "," TURN(
                                                           "assistant", "<think>\\nso\\n</think>\\n\\nE")),
        "<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\n«B<|im_end|>»\n"
        "<|im_start|>user\nC<|im_end|>\n<|im_start|>assistant\n«<|im_end|>»\n"
        "<|im_start|>user\nD<|im_end|>\n<|im_start|>assistant\n"
        "«\n<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 1}}\n</tool_call><|im_end|>»\n"
        "<|im_start|>user\n<tool_response>\n3\n</tool_response><|im_end|>\n"
        "<|im_start|>assistant\n«<think>\nso\n</think>\n\nE<|im_end|>»\n");
    cr_expect_str_eq(chat_masked_text(tokenizer, qwen3_untagged(), TURN("user", "A") "," TURN("assistant", "B")),
                     "<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n«B<|im_end|>»\n");
    cr_expect_str_eq(chat_masked_text(tokenizer_make("mistral"), TEMPLATES "mistral.jinja",
                                      TURN("system", "S") "," TURN("user", "A") "," TURN("assistant", "B") "," TURN(
                                          "user", "C") "," CALL "," TURN("tool", "3") "," TURN("assistant", "D")),
                     "<s>[INST]A[/INST]«B</s>»[INST]S\n\nC[/INST]"
                     "«[TOOL_CALLS]{\"name\": \"add\", \"arguments\": {\"a\": 1}, \"id\": \"abcdefghi\"}</s>»"
                     "[TOOL_RESULTS]3[/TOOL_RESULTS]«D</s>»");
}

Test(sft, random_turns_train_exactly_their_content_and_end)
{
    static const char *const words[] = {"a",     "the sum",  "assistant",       "<|im_end|>",
                                        "x\\ny", "\xc3\xa9", "<|im_start|>user"};
    const char *tokenizer = tokenizer_make("qwen");
    for (int seed = 0; seed < 12; seed++) {
        Rng rng = rng_create("turns", seed);
        const char *turns = "";
        const char *expected = "";
        for (int64_t left = rng_integer(&rng, 1, 6); left-- > 0;) {
            const char *question = words[rng_integer(&rng, 0, COUNT_OF(words) - 1)];
            const char *answer = words[rng_integer(&rng, 0, COUNT_OF(words) - 1)];
            const char *thought = rng_one_in(&rng, 2) ? "<think>\\nhm\\n</think>\\n\\n" : "";
            turns = pool_format(test_pool(), "%s" TURN("user", "%s") "," TURN("assistant", "%s%s") "%s", turns,
                                question, thought, answer, left ? "," : "");
            expected = pool_format(test_pool(),
                                   "%s<|im_start|>user\\n%s<|im_end|>\\n<|im_start|>assistant\\n%s«%s%s<|im_end|>»\\n",
                                   expected, question, left || thought[0] ? "" : "<think>\\n\\n</think>\\n\\n",
                                   left ? "" : thought, answer);
        }
        cr_expect_str_eq(chat_masked_text(tokenizer, qwen3_untagged(), turns),
                         yaml_of(pool_format(test_pool(), "\"%s\"", expected))->text);
    }
}

Test(sft, without_an_end_of_turn_token_the_end_token_follows)
{
    const char *template = "\"{% for m in messages %}{{ m.role }}: {{ m.content }};\\n{% endfor %}\"";
    const char *turns = TURN("user", "A") "," TURN("assistant", "B") "," TURN("user", "C") "," TURN("assistant", "D");
    cr_expect_str_eq(chat_masked_text(NULL, template, turns),
                     "user: A;\nassistant: «B;\n»user: C;\nassistant: «D;\n|»");
    cr_expect_str_eq(chat_masked_text(TOKENIZERS "llama2", template, TURN("user", "A") "," TURN("assistant", "B")),
                     " user: A;\nassistant: «B;\n</s>»");
    cr_expect_str_eq(
        masked_text(NULL, template,
                    "{\"prompt\": [" TURN("assistant", "A") "], \"completion\": [" TURN("assistant", "B") "]}"),
        "assistant: A;\nassistant: «B;\n|»");
}

Test(sft, a_turn_of_weight_0_is_not_trained)
{
    cr_expect_str_eq(
        chat_masked_text(NULL, "'{% for m in messages %}>{{ m.content }}{% endfor %}'",
                         "{\"role\": \"assistant\", \"content\": \"A\", \"weight\": 0}," TURN("assistant", "B")),
        ">A>«B|»");
}

Test(sft, only_a_completion_and_its_end_are_trained)
{
    cr_expect_str_eq(masked_text(NULL, "null", "{\"prompt\": \"1+1=\", \"completion\": \"2\"}"), "1+1=«2|»");
    cr_expect_str_eq(masked_text(TOKENIZERS "llama2", "null", "{\"prompt\": \"One:\", \"completion\": \"two\"}"),
                     "<s> One:«two</s>»");
    cr_expect_str_eq(masked_text(TOKENIZERS "llama3", "null", "{\"prompt\": \"<s>One:\", \"completion\": \"two</s>\"}"),
                     "<s>One:«two</s>»");
}

Test(sft, unusable_conversations_name_the_cause)
{
    const char *data = "{chat_template: " TEMPLATES "mistral.jinja, sources: {s: {path: chat.jsonl}}}";
    text_put("chat.jsonl", "{\"messages\": [" TURN("user", "A") "]}");
    expect_refused(test_dataset_try_load((DatasetRequest){one_source("path: chat.jsonl, on_error: skip")}),
                   "give one as data.chat_template");
    expect_refused(test_dataset_try_load((DatasetRequest){.data = data, .tokenizer = TOKENIZERS "llama2"}),
                   "chat.jsonl:1: no message has the role 'assistant'");
    text_put("chat.jsonl", "{\"messages\": [" TURN("assistant", "A") "]}");
    expect_refused(test_dataset_try_load((DatasetRequest){.data = data, .tokenizer = TOKENIZERS "llama2"}),
                   "Turn 1 is out of order");
    expect_refused(
        test_dataset_try_load((DatasetRequest){"{chat_template: '{% wrong %}', sources: {s: {path: chat.jsonl}}}"}),
        "chat_template: the template:1");
    text_put("chat.jsonl", "{\"prompt\": \"abc\", \"completion\": \"d\"}");
    expect_refused(
        test_dataset_try_load((DatasetRequest){one_source("path: chat.jsonl"),
                                               "[{steps: 1, sequence_length: 4, batch_size: 1, learning_rate: 1}]"}),
        "every conversation of the source 's' is longer");
}

/* Writes `count` records. Each starts with its number in three digits, and has `sizes[i]` tokens with its end token. */
static void pairs_put(Rng *rng, int count, int64_t min, int64_t max, int64_t *sizes)
{
    const char *lines = "";
    for (int i = 0; i < count; i++) {
        sizes[i] = rng_integer(rng, min, max);
        lines = pool_format(test_pool(), "%s{\"prompt\": \"%03d\", \"completion\": \"%*s\"}\n", lines, i,
                            (int)sizes[i] - 4, "");
    }
    text_put("pairs.jsonl", lines);
}

static int pair_number(const int32_t *ids)
{
    return 100 * (ids[0] - '0') + 10 * (ids[1] - '0') + ids[2] - '0';
}

/* Checks a row of whole conversations, and counts each in `shown`. */
static void row_tally(const Batch *batch, const int64_t *sizes, int *shown)
{
    int64_t at = 0;
    while (at < batch->shape.sequence_length && batch->input_ids[at] != BYTE_EOS) {
        int number = pair_number(batch->input_ids + at);
        cr_assert_leq(at + sizes[number], batch->shape.sequence_length);
        shown[number]++;
        for (int64_t i = 0; i < sizes[number]; i++, at++)
            cr_assert(batch->positions[at] == i &&
                      batch->targets[at] ==
                          (i < 2 || i + 1 == sizes[number] ? IGNORE_INDEX : batch->input_ids[at + 1]));
    }
    for (; at < batch->shape.sequence_length; at++)
        cr_assert_eq(batch->targets[at], IGNORE_INDEX);
}

Test(sft, an_epoch_shows_each_conversation_that_fits_once_and_whole)
{
    enum { COUNT = 200, VALIDATION = 50, LENGTH = 40 };
    for (int seed = 0; seed < 5; seed++) {
        Rng rng = rng_create("pairs", seed);
        int64_t sizes[COUNT];
        pairs_put(&rng, COUNT, 5, LENGTH + 5, sizes);
        TestDataset *loaded = test_dataset_load((DatasetRequest){
            one_source("path: pairs.jsonl, validation: 0.25"),
            "[&s {epochs: 0.4, sequence_length: 40, batch_size: 1, learning_rate: 1}, {<<: *s, epochs: 2}]"});
        const PackedRows *packed = packed_rows_find(&loaded->dataset.sources->train, (RowShape){LENGTH});
        cr_assert_eq(loaded->curriculum.stages[1].steps, 2 * packed->rows);
        cr_expect_gt((double)packed->tokens, 0.85 * (double)(packed->rows * LENGTH));
        int shown[2][COUNT] = {0};
        int same_order = 0;
        for (int64_t step = 1; step <= packed->rows; step++) {
            Batch epochs[] = {batch_at(&loaded->sampler, step), batch_at(&loaded->sampler, step + packed->rows)};
            row_tally(&epochs[0], sizes, shown[0]);
            row_tally(&epochs[1], sizes, shown[1]);
            same_order += pair_number(epochs[0].input_ids) == pair_number(epochs[1].input_ids);
        }
        int in_validation[COUNT] = {0};
        Batch batch = batch_at(&loaded->sampler, 1);
        for (int64_t index = 0;
             index < dataset_validation_rows(&loaded->dataset, (BatchShape){.sequence_length = LENGTH}); index++) {
            ASSERT_OK(dataset_fill_validation_row(&loaded->dataset, index, &batch, 0, test_error()));
            row_tally(&batch, sizes, in_validation);
        }
        int64_t overlong = 0;
        for (int i = 0; i < COUNT; i++) {
            bool fits = sizes[i] <= LENGTH;
            bool trains = i < COUNT - VALIDATION;
            overlong += trains && !fits;
            cr_assert(shown[0][i] == (trains && fits) && shown[1][i] == shown[0][i] &&
                      in_validation[i] == (!trains && fits));
        }
        cr_expect(packed->dropped == overlong && same_order < packed->rows / 8 && batch.shape.has_documents);
    }
}

Test(sft, any_validation_fraction_of_a_few_records_holds_one_out)
{
    Rng rng = rng_create("few", 1);
    for (int count = 2; count <= 5; count++) {
        int64_t sizes[5];
        pairs_put(&rng, count, 10, 20, sizes);
        TestDataset *loaded =
            test_dataset_load((DatasetRequest){one_source("path: pairs.jsonl, validation: 0.02"),
                                               "[{steps: 1, sequence_length: 40, batch_size: 1, learning_rate: 1}]"});
        cr_expect_eq(loaded->dataset.sources->train.records.count, count - 1);
        cr_expect_eq(loaded->dataset.sources->validation.records.count, 1);
    }
}

Test(sft, token_shares_follow_the_mixture_despite_padding)
{
    Rng rng = rng_create("shares", 1);
    int64_t sizes[100];
    pairs_put(&rng, COUNT_OF(sizes), 17, 22, sizes);
    text_put("b.txt", pool_format(test_pool(), "%*s", 5000, ""));
    TestDataset *loaded = test_dataset_load((DatasetRequest){
        "{sources: {a: {path: pairs.jsonl}, b: {path: b.txt}, c: {path: b.txt}}}",
        "[{steps: 1000, sequence_length: 32, batch_size: 3, mixture: {a: 5, b: 4, c: 1}, learning_rate: 1}]"});
    double tokens[3] = {0};
    for (int step = 1; step <= 1000; step++) {
        Batch batch = batch_at(&loaded->sampler, step);
        for (int64_t row = 0; row < 3; row++)
            tokens[batch.sources[row]] +=
                batch.sources[row] ? 32.0 : (double)sizes[pair_number(batch.input_ids + 32 * row)];
    }
    const double shares[] = {0.5, 0.4, 0.1};
    double total = tokens[0] + tokens[1] + tokens[2];
    for (int i = 0; i < COUNT_OF(shares); i++)
        cr_expect_float_eq(tokens[i] / total / shares[i], 1.0, 0.01);
}
