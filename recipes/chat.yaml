# Supervised fine-tuning (SFT) of a published model, in its own chat template. The loss mask keeps the assistant's turns.
# Each line of the data is {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}.
#   minx-train recipes/chat.yaml --set data.sources.chats.path=chats.jsonl
#   minx-generate runs/chat --chat --prompt 'Hello!'
output: runs/chat
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  sources:
    chats: {path: data/chats.jsonl, validation: 0.02, filters: {deduplicate: true}}
curriculum:
  - name: tune
    epochs: 2
    sequence_length: 2048
    batch_size: 8
    learning_rate: {peak: 5e-5, final: 5e-6, warmup_steps: 10}
optimizer: {weight_decay: 0}
eval: {every: 100}
