/* Copies the vision fixtures into a test's folder. */
#include "tests/launch/support/vision_models.h"

void vision_suite_enter(void)
{
    shell_enter();
    shell_ok(
        "for name in vit llava llava-frozen pictures captions.jsonl classes.yaml captions.yaml captions-frozen.yaml;"
        " do cp -r '%s'/$name .; done && chmod -R u+w .",
        MODELS);
}
