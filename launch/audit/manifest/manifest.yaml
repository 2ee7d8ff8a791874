# What `minx-audit manifest` prints. To credit something, add a row; tests/launch/audit/manifest.c checks the rows against the
# tree. Keep the file in ASCII, and quote a value that starts with a digit.

# A kernel's file in each folder has the name that KERNEL_LIST gives, so a new kernel needs no row.
back_ends:
  - name: reference
    folder: kernels/reference/
    how: plain loops on one thread, which define exact numerics
  - name: avx2
    folder: kernels/cpu/
    how: threads, and vectors of 8 floats on x86-64, with the reference's bits
  - name: avx512
    folder: kernels/cpu/
    how: threads, and vectors of 16 floats on x86-64, with the reference's bits
  - name: neon
    folder: kernels/cpu/
    how: threads, and vectors of 4 floats on 64-bit Arm, with the reference's bits
  - name: cuda_exact
    folder: kernels/cuda/
    how: float32 on a GPU, with the reference's bits
  - name: cuda_fast
    folder: kernels/cuda/
    how: bf16 activations and matrices on a GPU, within a tolerance of the reference

# These say how some backends compute some operators, where that is more than a plain loop.
methods:
  - how: leaves some or all of the work to the reference
    back_ends: [avx2, avx512, neon]
    operators: [copy, clear, route_forward, route_backward, tally, balance, group, ladder, cross_entropy, clip, adamw]
  - how: register tiles, over prepacked weights or else over operands that it packs
    back_ends: [avx2, avx512, neon]
    operators: [matmul, expert_matmul]
  - how: reads the paged KV cache in place when decoding
    back_ends: [avx2, avx512, neon]
    operators: [attention_forward]
  - how: a kernel of its own for decoding
    back_ends: [cuda_exact]
    operators: [matmul, expert_matmul]
  - how: kernels of its own for decoding from a paged KV cache
    back_ends: [cuda_exact, cuda_fast]
    operators: [attention_forward]
  - how: cuBLAS
    back_ends: [cuda_fast]
    operators: [matmul, weight_gradient]
  - how: grouped matmuls of its own on tensor cores
    back_ends: [cuda_fast]
    operators: [expert_matmul, expert_gradient]
  - how: flash attention on tensor cores, where the heads suit it
    back_ends: [cuda_fast]
    operators: [attention_forward, attention_backward]

# These operators run on the host, and are no kernels.
host_operators:
  sampler: data/batch_sampler.c

# A row without a revision takes it from models/lock/libraries.c. `cmake` is what the build calls it, and `debian` is
# the source package that the archive takes it from.
dependencies:
  - name: hdf5
    use: checkpoints and token caches
    source: https://www.hdfgroup.org/solutions/hdf5/
    licence: BSD-3-Clause
    differs: unchanged, and linked as a shared library
    cmake: [HDF5]
    debian: hdf5
  - name: hwloc
    use: finding the host's cores, which the ranks divide among themselves
    source: https://www.open-mpi.org/projects/hwloc/
    revision: the system's, from 2.5 on
    licence: BSD-3-Clause
    differs: unchanged, and linked as a shared library
    cmake: [HWLOC]
    debian: hwloc
  - name: jansson
    use: JSON
    source: https://github.com/akheron/jansson
    licence: MIT
    differs: unchanged, and linked as a shared library
    cmake: [JANSSON]
    debian: jansson
  - name: libc
    use: the C library and threads
    source: https://www.gnu.org/software/libc/
    licence: LGPL-2.1-or-later
    differs: unchanged, and always the host's. Its exp, log, sin, cos and pow enter no exact result
    cmake: [Threads]
    debian: glibc
  - name: libcsv
    use: CSV and TSV files
    source: https://github.com/rgamble/libcsv
    revision: "3.0"
    licence: LGPL-2.1-or-later
    differs: unchanged, and linked as a shared library
    cmake: [CSV_LIBRARY]
    debian: libcsv
  - name: libcurl
    use: downloads from the hub, and the callbacks of proofs
    source: https://curl.se/
    licence: curl
    differs: unchanged, and linked as a shared library
    cmake: [CURL]
    debian: curl
  - name: libevent
    use: the server's event loop, and the receiver of callbacks in the matrix of proofs
    source: https://libevent.org/
    licence: BSD-3-Clause
    differs: unchanged, and linked as a shared library
    cmake: [EVENT]
    debian: libevent
  - name: libjpeg-turbo
    use: JPEG images
    source: https://libjpeg-turbo.org/
    licence: IJG AND BSD-3-Clause AND Zlib
    differs: unchanged, and linked as a shared library
    cmake: [JPEG]
    debian: libjpeg-turbo
  - name: libmicrohttpd
    use: the server's HTTP
    source: https://www.gnu.org/software/libmicrohttpd/
    licence: LGPL-2.1-or-later
    differs: unchanged, and linked as a shared library
    cmake: [MICROHTTPD]
    debian: libmicrohttpd
  - name: libpng
    use: PNG images
    source: http://www.libpng.org/pub/png/libpng.html
    licence: libpng-2.0
    differs: unchanged, and linked as a shared library
    cmake: [PNG]
    debian: libpng1.6
  - name: libyaml
    use: recipes
    source: https://github.com/yaml/libyaml
    licence: MIT
    differs: unchanged, and linked as a shared library
    cmake: [YAML]
    debian: libyaml
  - name: libzip
    use: PyTorch's files
    source: https://libzip.org/
    licence: BSD-3-Clause
    differs: unchanged, and linked as a shared library
    cmake: [ZIP]
    debian: libzip
  - name: mpi
    use: messages between ranks, and the archive's mpirun
    source: https://www.open-mpi.org/
    licence: BSD-3-Clause-Open-MPI
    differs: unchanged, and linked as a shared library. MINX fixes the order of float sums itself
    cmake: [MPI]
    debian: openmpi
  - name: openssl
    use: SHA-256 and base64
    source: https://www.openssl.org/
    licence: Apache-2.0
    differs: unchanged, and linked as a shared library
    cmake: [OpenSSL]
    debian: openssl
  - name: pcre2
    use: tokenizers' and filters' patterns
    source: https://github.com/PCRE2Project/pcre2
    licence: BSD-3-Clause
    differs: unchanged, and linked as a shared library
    cmake: [PCRE2]
    debian: pcre2
  - name: sentencepiece
    use: tokenizers in .model files
    source: https://github.com/google/sentencepiece
    licence: Apache-2.0 AND BSD-3-Clause AND MIT
    differs: unchanged, and linked as a shared library
    cmake: [SENTENCEPIECE]
    debian: sentencepiece
  - name: utf8proc
    use: Unicode's normal forms and categories
    source: https://github.com/JuliaStrings/utf8proc
    licence: MIT AND Unicode
    differs: unchanged, and linked as a shared library
    cmake: [UTF8PROC]
    debian: utf8proc
  - name: zlib
    use: compressed data
    source: https://zlib.net/
    licence: Zlib
    differs: unchanged, and linked as a shared library
    cmake: [ZLIB]
    debian: zlib
  - name: zstd
    use: compressed data
    source: https://github.com/facebook/zstd
    licence: BSD-3-Clause
    differs: unchanged, and linked as a shared library. Of its two licences MINX takes this one
    cmake: [ZSTD]
    debian: libzstd
  - name: libgomp, libstdc++ and libgcc
    use: OpenMP's threads, and the compiler's runtime
    source: https://gcc.gnu.org/
    revision: the compiler's
    licence: GPL-3.0-or-later WITH GCC-exception-3.1
    differs: unchanged
    cmake: [OpenMP, CXX]
    debian: gcc-12
  - name: Apache Arrow
    use: the module that reads Parquet and Arrow files
    source: https://arrow.apache.org/
    revision: an installed one from 21 on, or else that of the pyarrow wheel which launch/setup.sh names
    licence: Apache-2.0
    differs: unchanged, and loaded when it is used. The wheel's libarrow and libparquet are installed beside the module,
      with LICENSE.arrow and NOTICE.arrow for them and for the libraries inside them. The archive has none of it
    cmake: [ARROW]
  - name: CUDA runtime
    use: the CUDA module
    source: https://developer.nvidia.com/cuda-toolkit
    revision: "12 or later; a lock has the one in use"
    licence: NVIDIA-CUDA-EULA
    differs: unchanged, and linked statically into the module alone
    cmake: [CUDA]
  - name: cuBLAS
    use: matmuls in fast numerics
    source: https://developer.nvidia.com/cublas
    revision: the toolkit's major version; a lock has the one in use
    licence: NVIDIA-CUDA-EULA
    differs: unchanged, loaded when it is used, and never bundled
  - name: NCCL
    use: messages between GPUs
    source: https://github.com/NVIDIA/nccl
    revision: "2; a lock has the one in use"
    licence: BSD-3-Clause
    differs: unchanged, loaded when it is used, and never bundled
    cmake: [NCCL_INCLUDE_DIR]
  - name: Criterion
    use: the tests alone
    source: https://github.com/Snaipe/Criterion
    revision: the system's
    licence: MIT
    differs: unchanged, and in no installed program
    cmake: [CRITERION]
  - name: pkgconf
    use: finding the libraries in a build
    source: https://github.com/pkgconf/pkgconf
    revision: the system's
    licence: ISC
    differs: unchanged, and in no installed program
    cmake: [PkgConfig]

# Debian source packages of the libraries that those link in turn. The licence is that of the library, not of the
# package's tools, and where there is a choice, the one that MINX takes. tests/archive checks that none is missing.
bundled:
  - {name: brotli, licence: MIT}
  - {name: bzip2, licence: bzip2-1.0.6}
  - {name: cyrus-sasl2, licence: BSD-4-Clause AND OpenSSL}
  - {name: e2fsprogs, licence: MIT-SIPB} # libcom_err, by its sources' headers
  - {name: gmp, licence: LGPL-3.0-or-later}
  - {name: gnutls28, licence: LGPL-2.1-or-later AND LGPL-3.0-or-later}
  - {name: keyutils, licence: LGPL-2.0-or-later}
  - {name: krb5, licence: BSD-2-Clause AND BSD-4-Clause AND MIT-US-export}
  - {name: libaec, licence: BSD-2-Clause}
  - {name: libffi, licence: MIT}
  - {name: libidn2, licence: LGPL-3.0-or-later AND Unicode}
  - {name: libpsl, licence: MIT}
  - {name: libssh2, licence: BSD-3-Clause}
  - {name: libtasn1-6, licence: LGPL-2.1-or-later}
  - {name: libunistring, licence: LGPL-3.0-or-later}
  - {name: munge, licence: LGPL-3.0-or-later}
  - {name: nettle, licence: LGPL-3.0-or-later}
  - {name: nghttp2, licence: MIT}
  - {name: openldap, licence: OLDAP-2.8}
  - {name: p11-kit, licence: BSD-3-Clause}
  - {name: pmix, licence: BSD-3-Clause-Open-MPI}
  - {name: rtmpdump, licence: LGPL-2.1-or-later}
  - {name: systemd, licence: LGPL-2.1-or-later}

# The code is MINX's own. The licence is that of the program whose behaviour it follows, if there is one.
algorithms:
  - name: SplitMix64
    source: Steele, Lea and Flood, Fast splittable pseudorandom number generators, with Stafford's constants
    revision: OOPSLA 2014
    licence: none
    where: core/math/random.h
    differs: only its output function, applied twice to a key and an index, so there is no state
  - name: Box-Muller transform
    source: Box and Muller, A note on the generation of random normal deviates
    revision: "1958"
    licence: none
    where: core/math/random.h
    differs: one deviate from each draw, through the portable log and cos
  - name: Feistel permutation with cycle walking
    source: Black and Rogaway, Ciphers with arbitrary finite domains
    revision: CT-RSA 2002
    licence: none
    where: core/math/random.h
    differs: six rounds of the mixer above, which is no cipher
  - name: MurmurHash3's finaliser
    source: Austin Appleby, https://github.com/aappleby/smhasher
    revision: MurmurHash3
    licence: public-domain
    where: kernels/common/elements.h
    differs: only the 32-bit finaliser, for the fingerprint's two Feistel rounds and for dropout
  - name: FNV-1a
    source: Fowler, Noll and Vo, http://www.isthe.com/chongo/tech/comp/fnv/
    revision: "1a"
    licence: public-domain
    where: data/tokenizers/models/vocabulary.c
    differs: its low bits are mixed afterwards
  - name: Argument reduction for exp, sin and cos
    source: Cody and Waite, Software manual for the elementary functions
    revision: "1980"
    licence: none
    where: core/math/portable_math.h
    differs: the polynomials are plain Taylor series, evaluated by fma
  - name: Tail of the normal distribution
    source: Abramowitz and Stegun, Handbook of mathematical functions, formula 26.2.17
    revision: "1964"
    licence: none
    where: kernels/common/activation.h
    differs: evaluated in float32 with the portable exp, in place of erf
  - name: Edit distance
    source: Levenshtein, Binary codes capable of correcting deletions, insertions, and reversals
    revision: "1966"
    licence: none
    where: core/string_list.c
    differs: ignores case
  - name: Blocked matmul
    source: Goto and van de Geijn, Anatomy of high-performance matrix multiplication
    revision: TOMS 2008
    licence: none
    where: kernels/cpu/matmul/tile.h
    differs: each output is one fma chain for each leaf, in a fixed order, whatever the blocking
  - name: FlashAttention-2
    source: Dao, https://arxiv.org/abs/2307.08691
    revision: "2023"
    licence: none
    where: kernels/cuda/attention/flash.cuh
    differs: fast numerics only. The backward pass is one kernel for dQ and one for dK and dV, without atomics
  - name: Flash-Decoding
    source: Dao, Haziza, Massa and Sizov, https://crfm.stanford.edu/2023/10/12/flashdecoding.html
    revision: "2023"
    licence: none
    where: kernels/cuda/attention/split_kv.cuh
    differs: fast numerics only, and the splits add in ascending order
  - name: Dequantization by bit operations
    source: Frantar, Castro, Chen, Hoefler and Alistarh, MARLIN, https://arxiv.org/abs/2408.11743
    revision: "2024"
    licence: none
    where: kernels/cuda/matmul/grouped_quantized.cu
    differs: for int8 and FP8 in the panels that every device reads, and the scales multiply sums in floats
  - name: The tensor core's sum
    source: Khattak and Mikaitis, https://arxiv.org/abs/2512.07004
    revision: "2025"
    licence: none
    where: kernels/tensor_core.c
    differs: bf16 only
  - name: RMSNorm and LayerNorm
    source: Zhang and Sennrich, https://arxiv.org/abs/1910.07467; Ba and others, https://arxiv.org/abs/1607.06450
    revision: "2019; 2016"
    licence: none
    where: kernels/reference/norm.c
    differs: sums run in 32 strided lanes and a halving tree
  - name: Rotary position embeddings (RoPE)
    source: Su and others, https://arxiv.org/abs/2104.09864
    revision: "2021"
    licence: none
    where: models/nn/ops/attention/rope.h
    differs: tables come from the portable sin, cos and pow
  - name: Position interpolation and YaRN
    source: Chen and others, https://arxiv.org/abs/2306.15595; Peng and others, https://arxiv.org/abs/2309.00071
    revision: "2023"
    licence: none
    where: models/nn/ops/attention/rope.h
    differs: the settings are those of transformers, as are those of Llama 3's scaling
  - name: Gated units and GELU
    source: Shazeer, https://arxiv.org/abs/2002.05202; Hendrycks and Gimpel, https://arxiv.org/abs/1606.08415
    revision: "2020; 2016"
    licence: none
    where: kernels/reference/activation.c
    differs: GELU's tanh form is computed as a sigmoid
  - name: Dropout
    source: "Srivastava and others, Dropout: a simple way to prevent neural networks from overfitting"
    revision: JMLR 2014
    licence: none
    where: kernels/common/dropout.h
    differs: masks are a function of the seed, the step and the element's place, and are never stored
  - name: Sparse mixture of experts, and its load-balancing loss
    source: Shazeer and others, https://arxiv.org/abs/1701.06538; Fedus and others, https://arxiv.org/abs/2101.03961
    revision: "2017; 2021"
    licence: none
    where: models/nn/ops/moe/moe.h
    differs: the load-balancing loss is for each sequence, so it does not depend on the micro-batch
  - name: Expert parallelism
    source: Lepikhin and others, https://arxiv.org/abs/2006.16668
    revision: "2020"
    licence: none
    where: parallel/axes/expert_parallel.h
    differs: rows beyond a rank's capacity wait for a further wave, and are not dropped
  - name: FP8 (E4M3) with block scales
    source: Micikevicius and others, https://arxiv.org/abs/2209.05433; DeepSeek-AI, https://arxiv.org/abs/2412.19437
    revision: "2022; 2024"
    licence: none
    where: models/weights/formats/fp8_scales.c
    differs: only weights are in FP8, and each is dequantized to its rounded product before it is used
  - name: Relative positions in buckets
    source: Raffel and others, https://arxiv.org/abs/1910.10683
    revision: "2019"
    licence: none
    where: models/nn/ops/attention/relative_position.h
    differs: attention looks each distance's bucket up in a table, so no matrix of biases is stored
  - name: AdamW and clipping
    source: Loshchilov and Hutter, https://arxiv.org/abs/1711.05101, with PyTorch's conventions
    revision: "2017; PyTorch 2.16"
    licence: BSD-3-Clause
    where: optim/adamw.h
    differs: gradients are summed as integers, and the norm in 192 bits
  - name: GRPO, with DAPO's loss
    source: Shao and others, https://arxiv.org/abs/2402.03300, and Yu and others, https://arxiv.org/abs/2503.14476, with TRL's defaults
    revision: "2024; TRL 1.21"
    licence: Apache-2.0
    where: models/training/objectives/grpo.c
    differs: one update for each batch of samples, so the ratio is 1 and nothing is clipped
  - name: ZeRO and fully sharded data parallelism
    source: Rajbhandari and others, https://arxiv.org/abs/1910.02054
    revision: "2019"
    licence: none
    where: parallel/axes/data_parallel.h
    differs: shards are ranges of rows, and exact gradients are reduced as integers
  - name: Tensor parallelism
    source: Shoeybi and others, https://arxiv.org/abs/1909.08053
    revision: "2019"
    licence: none
    where: parallel/axes/tensor_parallel.h
    differs: partial sums add in a tree that the model fixes, so uneven splits work and the bits stay
  - name: "1F1B and interleaved pipeline schedules"
    source: Narayanan and others, https://arxiv.org/abs/2104.04473
    revision: "2021"
    licence: none
    where: parallel/axes/pipeline_schedule.h
    differs: a schedule is a table that also pairs sends with receives
  - name: Context parallelism by an all-to-all of positions for heads
    source: Jacobs and others, DeepSpeed-Ulysses, https://arxiv.org/abs/2309.14509
    revision: "2023"
    licence: none
    where: models/nn/ops/attention/context_all_to_all.c
    differs: ranks take whole gradient blocks of positions, possibly none, and may share out the query heads of a group
  - name: Context parallelism by an all-gather of keys and values
    source: Grattafiori and others, The Llama 3 Herd of Models, https://arxiv.org/abs/2407.21783
    revision: "2024"
    licence: none
    where: models/nn/ops/attention/context_all_gather.c
    differs: the zigzag deals single gradient blocks, and exact numerics gather the queries to the keys' owner
  - name: Paged attention and prefix caching
    source: Kwon and others, https://arxiv.org/abs/2309.06180
    revision: "2023"
    licence: none
    where: models/inference/engine/block_pool.h
    differs: in exact numerics a token has the same logits from shared KV blocks as in training
  - name: Continuous batching and chunked prefill
    source: Yu and others, Orca; Agrawal and others, https://arxiv.org/abs/2308.16369
    revision: OSDI 2022; 2023
    licence: none
    where: models/inference/engine/scheduler.h
    differs: the older request wins, once proofs have left inference its share
  - name: Proof of compute, in the prefill and the decode scheme
    source: Gonka, https://github.com/gonka-ai/gonka-vllm-plugins
    revision: the protocol as of commits 08dd39dd3 and bf9afefdc
    licence: none
    where: models/inference/proofs/proof.h
    differs: both schemes run beside inference, a validation is one prompt, and a test may demand equality
  - name: MurmurHash3's block, as that protocol's generator
    source: Austin Appleby, https://github.com/aappleby/smhasher
    revision: MurmurHash3
    licence: public-domain
    where: kernels/common/proof.h
    differs: one block, without the length
  - name: Order of sampling's steps, and the tokenizer's routes
    source: vLLM, https://github.com/vllm-project/vllm
    revision: its documented behaviour, at no fixed revision
    licence: Apache-2.0
    where: kernels/ops/sampling.h
    differs: draws are a function of the seed and the token's place, so they are not vLLM's
  - name: Byte-pair encoding
    source: Sennrich, Haddow and Birch, https://arxiv.org/abs/1508.07909, as in
      https://github.com/huggingface/tokenizers
    revision: "2015; tokenizers 0.23"
    licence: Apache-2.0
    where: data/tokenizers/models/bpe.h
    differs: only encodes and decodes, and refuses settings that it lacks
  - name: Unigram model
    source: Kudo, https://arxiv.org/abs/1804.10959, as in https://github.com/huggingface/tokenizers
    revision: "2018; tokenizers 0.23"
    licence: Apache-2.0
    where: data/tokenizers/models/unigram.c
    differs: only the best segmentation, without sampling or training
  - name: Double-array trie
    source: Susumu Yata, https://github.com/s-yata/darts-clone
    revision: the layout in SentencePiece's models
    licence: BSD-2-Clause
    where: data/tokenizers/components/precompiled.c
    differs: only reads
  - name: The splits and configs of a data set's folder
    source: https://github.com/huggingface/datasets
    revision: "5.2"
    licence: Apache-2.0
    where: data/files/dataset_card.c
    differs: docs/reference/data-files.md has the rules, which also keep folders of texts and of source code whole
  - name: Megatron's indexed datasets
    source: https://github.com/NVIDIA/Megatron-LM, megatron/core/datasets/indexed_dataset.py
    revision: "0.16.1"
    licence: BSD-3-Clause
    where: data/megatron
    differs: only reads, checks what it reads, and refuses multimodal ones
  - name: Jinja templates
    source: https://github.com/pallets/jinja
    revision: "3.1.6"
    licence: BSD-3-Clause
    where: data/jinja
    differs: an interpreter of the part that chat templates use; docs/reference/chat-templates.md lists the differences
  - name: Image resampling and orientation
    source: Pillow, https://github.com/python-pillow/Pillow, src/libImaging/Resample.c
    revision: "13.0.0"
    licence: MIT-CMU
    where: data/images/resize.c
    differs: filters use the portable sin and cos, so every machine gives the same bits
  - name: Model families, their configs and tensors' names, and the hub's cache
    source: https://github.com/huggingface/transformers; each family names its paper
    revision: "5.27"
    licence: Apache-2.0
    where: models/families
    differs: projections that share an input are fused, and settings that MINX lacks are refused
  - name: Safetensors
    source: https://github.com/huggingface/safetensors
    revision: "0.8"
    licence: Apache-2.0
    where: models/weights/formats/safetensors.c
    differs: reads only the bytes that a rank needs
  - name: PyTorch's state dicts
    source: https://github.com/pytorch/pytorch
    revision: "2.16"
    licence: BSD-3-Clause
    where: models/weights/formats/state_dict.h
    differs: a pickle is read as data, and nothing in it runs
  - name: TensorBoard's event files, with CRC-32C
    source: https://github.com/tensorflow/tensorboard
    revision: "2.22"
    licence: Apache-2.0
    where: models/training/logging/tensorboard.h
    differs: only writes scalars

# Every licence above needs a row that says why it fits with Apache-2.0.
licences:
  - name: Apache-2.0
    fit: permissive; its notice ships in the archive
  - name: BSD-2-Clause
    fit: permissive; its notice ships in the archive
  - name: BSD-3-Clause
    fit: permissive; its notice ships in the archive
  - name: BSD-3-Clause-Open-MPI
    fit: permissive; its notice ships in the archive
  - name: bzip2-1.0.6
    fit: permissive; its notice ships in the archive
  - name: curl
    fit: permissive; its notice ships in the archive
  - name: libpng-2.0
    fit: permissive; its notice ships in the archive
  - name: MIT
    fit: permissive; its notice ships in the archive
  - name: MIT-US-export
    fit: permissive; its notice ships in the archive
  - name: MIT-SIPB
    fit: permissive; Debian's file for libcom_err omits it, so NOTICE.bundled has it
  - name: OLDAP-2.8
    fit: permissive; its notice ships in the archive
  - name: Unicode
    fit: permissive; its notice ships in the archive
  - name: Zlib
    fit: permissive; its notice ships in the archive
  - name: ISC
    fit: permissive
  - name: BSD-4-Clause
    fit: permissive; NOTICE.bundled has the acknowledgements that it asks for
  - name: OpenSSL
    fit: permissive; NOTICE.bundled has the acknowledgements that it asks for
  - name: IJG
    fit: permissive; NOTICE has the statement that it asks for
  - name: MIT-CMU
    fit: permissive; NOTICE has its text
  - name: LGPL-2.0-or-later
    fit: a shared library that users may replace, which leaves MINX's terms alone; NOTICE.bundled says where its
      source is
  - name: LGPL-2.1-or-later
    fit: a shared library that users may replace, which leaves MINX's terms alone; NOTICE.bundled says where its
      source is
  - name: LGPL-3.0-or-later
    fit: a shared library that users may replace, which leaves MINX's terms alone; NOTICE.bundled says where its
      source is
  - name: GPL-3.0-or-later WITH GCC-exception-3.1
    fit: the exception leaves MINX's terms alone; NOTICE.bundled says where the source is
  - name: NVIDIA-CUDA-EULA
    fit: proprietary, and lists the runtime as redistributable; see NOTICE.cuda. A build with -DMINX_CUDA=OFF has
      none of it
  - name: public-domain
    fit: no terms
  - name: none
    fit: a published method, of which no code or text was taken
