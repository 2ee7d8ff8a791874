# Direct preference optimisation (DPO) of a published chat model, through a LoRA adapter. It runs on a laptop.
# Each line of the data is {"prompt": ..., "chosen": ..., "rejected": ...}, with strings or with lists of messages.
#   minx-train recipes/dpo.yaml --set data.sources.preferences.path=preferences.jsonl
#   minx-generate runs/dpo --chat --prompt 'Hello!'
output: runs/dpo
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 16, alpha: 32}
data:
  sources:
    preferences: {path: data/preferences.jsonl, validation: 0.05}
curriculum:
  - name: prefer
    objective: {name: dpo, beta: 0.1}
    epochs: 1
    sequence_length: 512
    batch_size: 4 # pairs
    learning_rate: {peak: 5e-5, final: 5e-6, warmup_steps: 5}
optimizer: {weight_decay: 0}
eval: {every: 50, max_sequences: 64}
