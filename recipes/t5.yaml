# Fine-tunes Flan-T5 on pairs. The encoder reads each prompt, and the decoder learns its completion.
# Each line of the data is {"prompt": "...", "completion": "..."}.
#   minx-train recipes/t5.yaml --set data.sources.pairs.path=pairs.jsonl
#   minx-generate runs/t5 --prompt 'summarize: ...'
output: runs/t5
model:
  from: google/flan-t5-small
data:
  sources:
    pairs: {path: data/pairs.jsonl, validation: 0.02, filters: {deduplicate: true}}
curriculum:
  - name: tune
    epochs: 3
    encoder_length: 512
    sequence_length: 128
    batch_size: 8
    learning_rate: {peak: 3e-4, warmup_steps: 10}
optimizer: {weight_decay: 0}
eval: {every: 100}
