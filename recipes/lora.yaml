# LoRA: trains a small adapter beside a frozen published model. It runs on a laptop.
# Each line of the data is {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}.
#   minx-train recipes/lora.yaml --set data.sources.chats.path=chats.jsonl
#   minx-generate runs/lora --chat --prompt 'Hello!'
output: runs/lora
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 16, alpha: 32, targets: all-linear}
data:
  sources:
    chats: {path: data/chats.jsonl, validation: 0.02, filters: {deduplicate: true}}
curriculum:
  - name: tune
    epochs: 2
    sequence_length: 1024
    batch_size: 4
    learning_rate: {peak: 3e-4, final: 3e-5, warmup_steps: 10}
optimizer: {weight_decay: 0}
eval: {every: 100}
