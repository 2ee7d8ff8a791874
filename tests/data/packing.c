/* Packing changes no token's prediction. */
#include "tests/data/support/datasets.h"
#include "tests/support/model_fixture.h"

SUITE(packing);

enum { LENGTH = 24 };

/* A batch with one trained token has that token's loss as its own, which depends on all its logits. */
static double token_loss(ModelFixture *fixture, const Batch *packed, Range tokens, int64_t at)
{
    for (int64_t i = 0; i < LENGTH; i++) {
        bool inside = i < tokens.count;
        fixture->batch.input_ids[i] = inside ? packed->input_ids[tokens.first + i] : 0;
        fixture->batch.positions[i] = tokens.count == LENGTH ? packed->positions[i] : (int32_t)i;
        fixture->batch.targets[i] = tokens.first + i == at ? packed->targets[at] : IGNORE_INDEX;
    }
    return eval_step(&fixture->state, &fixture->executor, &fixture->batch);
}

Test(packing, a_document_or_conversation_has_the_same_losses_as_alone)
{
    text_put("documents.jsonl",
             "{\"text\": \"one\"}\n{\"text\": \"and two\"}\n{\"text\": \"three\"}\n{\"text\": \"then four\"}");
    text_put("pairs.jsonl",
             "{\"prompt\": \"a\", \"completion\": \"bcde\"}\n{\"prompt\": \"f\", \"completion\": \"ghijklm\"}");
    const char *const datasets[] = {"{packing: documents, sources: {s: {path: documents.jsonl}}}",
                                    one_source("path: pairs.jsonl")};
    TestProblem problem = {{.toy_encoder_decoder = false,
                            .vocab_size = 257,
                            .hidden = 20,
                            .intermediate = 37,
                            .layers = 2,
                            .heads = 4,
                            .kv_heads = 2,
                            .head_dim = 6},
                           {.batch_size = 1, .sequence_length = LENGTH, .has_documents = true},
                           5};
    ModelFixture *fixture =
        model_fixture_open(test_pool(), &(World){.size = 1}, problem, (TestLayout){.backend = TEST_NATIVE});
    for (int i = 0; i < COUNT_OF(datasets); i++) {
        TestDataset *loaded = test_dataset_load(
            (DatasetRequest){datasets[i], "[{steps: 1, sequence_length: 24, batch_size: 1, learning_rate: 1}]"});
        Batch packed = batch_at(&loaded->sampler, 1);
        int after_others = 0;
        for (int64_t at = 0, first = 0; at < LENGTH; at++) {
            if (at && packed.input_ids[at - 1] == BYTE_EOS)
                first = at;
            if (!first || packed.targets[at] == IGNORE_INDEX)
                continue;
            cr_expect_eq(token_loss(fixture, &packed, (Range){0, LENGTH}, at),
                         token_loss(fixture, &packed, (Range){first, at - first + 1}, at));
            after_others++;
        }
        cr_expect_geq(after_others, 5);
    }
}
