# How transformers stores Mixtral and MiniMax-M2. schema.h explains the keys.
prefix: model.
tensors:
  model.embed_tokens.weight:
  model.layers.*.input_layernorm.weight:
  model.layers.*.self_attn.*.*:
  model.layers.*.post_attention_layernorm.weight:
  model.layers.*.mlp.gate.weight:
    pieces: [model.layers.*.block_sparse_moe.gate.weight]
  model.layers.*.mlp.e_score_correction_bias:
    pieces: [model.layers.*.block_sparse_moe.e_score_correction_bias]
  model.layers.*.mlp.experts.gate_up_proj:
    pieces: [model.layers.*.block_sparse_moe.experts.*.w1.weight, model.layers.*.block_sparse_moe.experts.*.w3.weight]
  model.layers.*.mlp.experts.down_proj:
    pieces: [model.layers.*.block_sparse_moe.experts.*.w2.weight]
  model.norm.weight:
  lm_head.weight: {tied_to: model.embed_tokens.weight}
ignored:
  - model.layers.*.self_attn.rotary_emb.inv_freq
  - model.rotary_emb.inv_freq
