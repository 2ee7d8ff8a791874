/* Sources of images: their forms, labels, cache keys and errors. */
#include "tests/launch/support/vision_models.h"

VISION_SUITE(image_data);

#define PATH "--set data.sources.tints.path="
#define SKIP "--set data.sources.tints.on_error=skip "

static json_t *prepared(const char *recipe, const char *options)
{
    return json_parse_or_fail(shell_ok("minx-data prepare %s.yaml --json %s", recipe, options).out);
}

static const char *hash_of(const char *recipe, const char *options)
{
    return TEXT_AT(prepared(recipe, options), "curriculum_hash");
}

static json_t *labels_of(const char *run)
{
    return json_at(json_read_or_fail(pool_format(test_pool(), "%s/checkpoints/step-00000001/manifest.json", run)),
                   "config.id2label");
}

Test(image_data, folders_and_json_lines_of_the_same_images_are_the_same_data)
{
    const char *hash = hash_of("classes", "");
    shell_ok("mkdir lists && for file in pictures/*/*; do label=$(basename $(dirname $file));"
             " printf '{\"image\": \"../%%s\", \"label\": \"%%s\"}\\r\\n' $file $label >> lists/paths.jsonl;"
             " echo '{\"tint\": \"'$label'\", \"images\": [\"data:image/png;base64,'$(base64 -w 0 $file)'\"]}' >> "
             "urls.jsonl;"
             " done");
    cr_expect_str_eq(hash, hash_of("classes", PATH "lists"));
    cr_expect_str_eq(hash, hash_of("classes", PATH "urls.jsonl --set data.sources.tints.field=tint"));
    text_put("pictures/red/Thumbs.db", "?");
    ShellRun run = shell_ok(
        "mv pictures moved && mpirun -n 2 minx-data prepare classes.yaml --json --set data.cache=other " PATH "moved");
    expect_exit(run, 0, "passing over 1 file that a classifier cannot train on, such as moved/red/Thumbs.db");
    cr_expect_str_eq(hash, TEXT_AT(json_parse_or_fail(run.out), "curriculum_hash"));
}

Test(image_data, a_version_follows_the_images_content_their_labels_and_the_processor)
{
    static const char *const changes[] = {
        "cp pictures/green/1.png pictures/blue/1.png",
        "sed -i 's/0\\.4/0.41/' vit/preprocessor_config.json llava/processor_config.json",
        "mv pictures/red pictures/ruby && sed -i 's|s/red/|s/ruby/|g' captions.jsonl"};
    shell_ok(CAPTIONS "--stop-after 1");
    for (int i = 0; i < COUNT_OF(changes); i++) {
        const char *before[] = {hash_of("classes", ""), hash_of("captions", "")};
        shell_ok("%s", changes[i]);
        cr_expect_str_neq(before[0], hash_of("classes", ""), "%s", changes[i]);
        cr_expect_eq(strcmp(before[1], hash_of("captions", "")) == 0, i == 2, "%s", changes[i]);
    }
    expect_exit(shell_run(CAPTIONS), 2, "data.sources.tints had other ");
}

Test(image_data, a_bad_image_is_named_or_skipped)
{
    shell_ok("head -c 150 pictures/red/1.png > cut && mv cut pictures/red/1.png");
    expect_exit(shell_run(CLASSES), 2, "path: pictures/red/1.png cannot be read");
    expect_exit(shell_run(CAPTIONS), 2, "captions.jsonl:3: pictures/red/1.png cannot be read");
    cr_expect_eq(INTEGER_AT(prepared("classes", SKIP), "sources.tints.records.kept"), 8);
    shell_ok("rm pictures/green/0.jpg && truncate -s 300M pictures/red/2.png");
    cr_expect_eq(INTEGER_AT(prepared("captions", SKIP), "sources.tints.records.kept"), 4);
    expect_exit(shell_run(CLASSES PATH "pictures/red/2.png"), 2, "pictures/red/2.png is larger than");
    shell_ok("cp pictures/blue/0.jpg pictures/green/0.jpg");
    cr_expect_eq(INTEGER_AT(prepared("captions", SKIP), "sources.tints.records.kept"), 5);
}

Test(image_data, bad_records_are_refused_with_their_line)
{
    static const struct {
        const char *command, *record, *error;
    } cases[] = {
        {CLASSES, "{'label': 'a'}", "bad.jsonl:1: a classifier's record needs one image"},
        {CLASSES, "{'image': 'pictures/red/0.jpg', 'label': 1.5}", "needs 'label' as a string or a whole number"},
        {CLASSES, "{'image': 'pictures/red/0.jpg', 'label': ''}", "a label must have from 1 to 1000 bytes"},
        {CLASSES, "{'image': 'pictures/red/0.jpg', 'label': 'a'}", "has only the label 'a'"},
        {CLASSES, "{'image': 7, 'label': 'a'}", "'image' must be a file's path or a data: URL"},
        {CLASSES, "{'image': 'pipe', 'label': 'a'}", "pipe is not a plain file"},
        {CLASSES, "{'image': 'http://127.0.0.1:1/a.png', 'label': 'a'}", "no other is fetched"},
        {CAPTIONS, "{'image': 'pictures/red/0.jpg', 'text': 'a'}", "a record with images needs 'messages'"},
        {CAPTIONS, "{'prompt': '<image>', 'completion': 'a'}", "images number 0, and the <image> in its text 1"},
        {CAPTIONS, "{'messages': [{'role': 'user', 'content': [{'type': 'image'}]}]}",
         "does not say where its image is"},
    };
    shell_ok("mkfifo pipe");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put("bad.jsonl", quoted("%s", cases[i].record));
        expect_exit(shell_run("%s" PATH "bad.jsonl", cases[i].command), 2, cases[i].error);
    }
    expect_exit(shell_run(CLASSES PATH "text.txt"), 2, "text.txt is no data for a classifier");
    expect_exit(shell_run(CAPTIONS PATH "pictures"), 2, "is an image alone");
}

Test(image_data, every_form_of_a_conversation_gives_the_same_batch)
{
#define ANSWER "{'role': 'assistant', 'content': 'Red'}]"
#define FILES "'pictures/red/0.jpg', 'pictures/blue/2.png'"
    static const char *const forms[] = {
        "{'images': [" FILES "], 'messages': [{'role': 'user', 'content': 'Tint?'}, " ANSWER "}",
        "{'images': [" FILES "], 'messages': [{'role': 'user', 'content': '<image>\\n<image>\\nTint?'}, " ANSWER "}",
        "{'image': {'path': 'pictures/blue/2.png', 'bytes': null}, 'messages': [{'role': 'user', 'content': ["
        "{'type': 'image_url', 'image_url': {'url': 'pictures/red/0.jpg'}}, {'type': 'text', 'text': 'Tint?'}, "
        "{'type': 'image', 'text': null}]}, " ANSWER "}",
        "{'images': [" FILES "], 'prompt': [{'role': 'user', 'content': 'Tint?'}], 'completion': [" ANSWER "}",
        "{'images': [" FILES "], 'prompt': 'U: <image>\\n<image>\\nTint? A: ', 'completion': 'Red '}",
    };
    json_t *first = NULL;
    for (int i = 0; i < COUNT_OF(forms); i++) {
        text_put("one.jsonl", quoted("%s", forms[i]));
        json_t *batch =
            json_parse_or_fail(shell_ok("minx-data batch captions.yaml --step 7 --json " PATH "one.jsonl").out);
        first = first ? first : batch;
        expect_json_equal(batch, first);
    }
    EXPECT_JSON(json_at(first, "images.0"), "[{'number': 0, 'place': 4}, {'number': 1, 'place': 14}]");
}

Test(image_data, a_sequence_has_no_more_images_than_its_encoder_length_and_text_may_be_mixed_in)
{
    const char *options = "--set curriculum.0.encoder_length=19 --set data.sources.prose.path=text.txt "
                          "--set 'curriculum.0.mixture={prose: 1, tints: 1}' --set curriculum.0.batch_size=9 "
                          "--set data.sources.tints.overlong=drop";
    expect_exit(shell_run(CAPTIONS "--stop-after 2 %s", options), 0,
                "drops 3 of its 7 conversations, which have more than 10 rows of images or");
    json_t *batch = json_parse_or_fail(shell_ok("minx-data batch captions.yaml --step 2 --json %s", options).out);
    size_t images[2] = {0, 0};
    for (size_t row = 0; row < 9; row++) {
        bool is_prose = strcmp(json_string_value(json_array_get(json_at(batch, "sources"), row)), "prose") == 0;
        size_t count = json_array_size(json_array_get(json_at(batch, "images"), row));
        images[is_prose] = count > images[is_prose] ? count : images[is_prose];
    }
    cr_expect(images[0] == 1 && images[1] == 0);
    expect_json_equal(json_at(batch, "batch_digest"), json_at(run_metrics("run"), "1.batch_digest"));
}

Test(image_data, other_labels_bring_a_new_classifier_and_known_ones_keep_it)
{
    ShellRun kept = shell_ok(CLASSES "--stop-after 1 --set output=kept " PATH "'pictures/[br]*'");
    cr_expect_null(strstr(kept.err, "new classifier"));
    EXPECT_JSON(labels_of("kept"), "{'0': 'red', '1': 'green', '2': 'blue'}");

    shell_ok("mv pictures/red pictures/10 && mv pictures/blue pictures/9 && mv pictures/green green");
    expect_exit(shell_run(CLASSES "--stop-after 1"), 0, "a new classifier for these 2 takes the place");
    EXPECT_JSON(labels_of("run"), "{'0': '9', '1': '10'}");
    shell_ok("mv vit moved && " CLASSES "--stop-after 2 --set model.from=moved && minx-audit verify run");
    shell_ok("minx-audit replay run --from 0 --set model.from=moved && mv moved vit");
    shell_ok(CLASSES "--stop-after 1 --set output=ids --set model.from=kept --set model.config.num_labels=12");
    cr_expect_eq(json_object_size(labels_of("ids")), 12);
    expect_exit(shell_run(CLASSES "--set output=x --set model.config.num_labels=3"), 2,
                "is 3, but the data has 2 labels");
    expect_exit(shell_run(CLASSES "--set output=x --set 'model.config.id2label=[a, b]'"), 2,
                "lacks the data's label '10'");
}

Test(image_data, the_example_recipe_learns_from_scratch_and_holds_out_images_of_every_class)
{
    shell_ok("for copy in $(seq 9); do for tint in red green blue; do for file in 0.jpg 1.png 2.png; do"
             " cp pictures/$tint/$file pictures/$tint/$copy-$file; done; done; done");
    ShellRun run =
        shell_ok("minx-train '%s/recipes/vit.yaml' --json --set model.from=null --set 'model.config={model_type: vit, "
                 "hidden_size: 16, intermediate_size: 16, num_hidden_layers: 1, num_attention_heads: 2, image_size: 8, "
                 "patch_size: 4}' --set 'data.sources.photos={path: pictures, validation: 0.34}' "
                 "--set 'curriculum.0={epochs: 8, batch_size: 10, learning_rate: 1e-2}'",
                 SOURCE_FOLDER);
    EXPECT_CONTAINS(run.err, "60 images to train on and 30 held out");
    cr_expect_lt(NUMBER_AT(json_parse_or_fail(run.out), "val_loss"), 0.1);
}

Test(image_data, truncation_never_cuts_an_image)
{
    text_put("two.jsonl",
             quoted("{'images': ['pictures/red/0.jpg'], 'prompt': '<image>', 'completion': 'red, and so on'}\n"
                    "{'images': ['pictures/red/0.jpg'], 'prompt': 'a', 'completion': 'bcdefghi<image>'}\n"));
    ShellRun run = shell_ok("minx-data batch captions.yaml --set curriculum.0.sequence_length=13 " PATH
                            "two.jsonl --set data.sources.tints.overlong=truncate");
    expect_exit(run, 0, "truncates 1 of its 2 conversations");
    expect_exit(run, 0, "would lose an image");
    EXPECT_CONTAINS(run.out, "; image 0 at token ");
    EXPECT_CONTAINS(run.out, "⟦<image> x 9⟧«red");
}
