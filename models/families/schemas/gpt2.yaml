# How transformers stores GPT-2. schema.h explains the keys.
prefix: transformer.
tensors:
  transformer.wte.weight: {ours: [model.embed_tokens.weight]}
  transformer.wpe.weight: {ours: [model.embed_positions.weight]}
  transformer.h.*.ln_1.*: {ours: [model.layers.*.input_layernorm.*]}
  transformer.h.*.attn.c_attn.*:
    ours: [model.layers.*.self_attn.q_proj.*, model.layers.*.self_attn.k_proj.*, model.layers.*.self_attn.v_proj.*]
    transposed: true
  transformer.h.*.attn.c_proj.*: {ours: [model.layers.*.self_attn.o_proj.*], transposed: true}
  transformer.h.*.ln_2.*: {ours: [model.layers.*.post_attention_layernorm.*]}
  transformer.h.*.mlp.c_fc.*: {ours: [model.layers.*.mlp.up_proj.*], transposed: true}
  transformer.h.*.mlp.c_proj.*: {ours: [model.layers.*.mlp.down_proj.*], transposed: true}
  transformer.ln_f.*: {ours: [model.norm.*]}
  lm_head.weight: {tied_to: transformer.wte.weight}
ignored:
  - transformer.h.*.attn.bias
  - transformer.h.*.attn.masked_bias
