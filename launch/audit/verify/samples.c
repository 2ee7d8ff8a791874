/* Checks samples.jsonl against the digests in the metrics. */
#include "launch/audit/verify/verifier.h"

#include "launch/audit/common/output.h"
#include "launch/audit/run_reader/metrics_reader.h"
#include "models/training/logging/sample_log.h"

/* Steps that follow each other and all differ are one fault, as when the file is missing. */
static void differing_steps_report(Verifier *verifier, const char *path, Range *steps)
{
    int64_t last = range_end(*steps) - 1;
    if (steps->count)
        verifier_add_fault(
            verifier,
            (VerifyFault){
                .file = path, .key = sample_digest_keys[SAMPLES_TRAIN], .step = steps->first, .last_step = last},
            "%s does not have the lines whose digests the metrics hold for %s", path,
            steps_text(verifier->pool, steps->first, last));
    steps->count = 0;
}

void verify_samples(Verifier *verifier)
{
    Pool pool = {0};
    const char *path = path_join(verifier->pool, verifier->run->path, SAMPLES_FILE);
    SampleLogReader *reader = sample_log_reader_open(&pool, path);
    int64_t earlier_faults = verifier->fault_count;
    Range differing = {0};
    MetricsReader metrics;
    bool has_metrics = metrics_reader_open(&pool, verifier->run->metrics_path, &metrics, &(Error){0});
    for (int64_t step = 0; has_metrics && metrics_reader_seek(&metrics, step + 1);) {
        step = metrics.step;
        sample_log_reader_read(reader, step);
        if (!reader->passed_over && !sample_log_reader_mismatch(reader, metrics.line))
            continue;
        if (step != range_end(differing))
            differing_steps_report(verifier, path, &differing);
        differing = (Range){differing.count ? differing.first : step, differing.count + 1};
    }
    differing_steps_report(verifier, path, &differing);
    if (reader->end < path_size(path))
        verifier_add_note(verifier, "no digest covers the end of %s, as happens while a run goes on or after a kill",
                          path);
    if (reader->end && verifier->fault_count == earlier_faults)
        coverage_add_proved(&verifier->coverage, "the samples and rewards have the digests that the metrics hold");
    verifier->files += reader->file != NULL;
    verifier->bytes += reader->end;
    pool_free(&pool);
}
