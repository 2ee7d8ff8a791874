# How transformers stores T5. schema.h explains the keys.
prefix: transformer.
tensors:
  shared.weight:
  encoder.embed_tokens.weight: {tied_to: shared.weight}
  decoder.embed_tokens.weight: {tied_to: shared.weight}
  lm_head.weight: {tied_to: shared.weight}
  '*.block.0.layer.0.SelfAttention.relative_attention_bias.weight': {transposed: true}
  '*.block.*.layer.*.layer_norm.weight':
  '*.block.*.layer.*.*.*.weight':
  '*.final_layer_norm.weight':
ignored:
  - decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight
