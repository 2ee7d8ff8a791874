# How transformers stores Llama, Mistral, Qwen2 and Qwen3. schema.h explains the keys.
prefix: model.
tensors:
  model.embed_tokens.weight:
  model.layers.*.input_layernorm.weight:
  model.layers.*.self_attn.*.*:
  model.layers.*.post_attention_layernorm.weight:
  model.layers.*.mlp.*.*:
  model.norm.weight:
  lm_head.weight: {tied_to: model.embed_tokens.weight}
ignored:
  - model.layers.*.self_attn.rotary_emb.inv_freq
  - model.rotary_emb.inv_freq
