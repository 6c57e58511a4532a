"""Lets the makers' CUDA wheel of vLLM 0.26.0 serve on a CPU, for tests.

The wheel has the CPU backend's Python but not its compiled kernels. These are the five
that a plain Llama or BERT needs, in torch: no sliding window, ALiBi, sinks or FP8.
"""

import itertools

import torch


def slots(starts, positions, table, mapping, size):
    for request, (a, b) in enumerate(itertools.pairwise(starts.tolist())):
        mapping[a:b] = table[request, positions[a:b] // size] * size + positions[a:b] % size


def store(key, value, keys, values, mapping, *_):
    size, n = keys.shape[2], len(mapping)
    keys[mapping // size, :, mapping % size] = key[:n]
    values[mapping // size, :, mapping % size] = value[:n]


def attend(query, keys, values, output, starts, lengths, scale, causal, _alibi, _window, table, *_):
    for request, (a, b, n) in enumerate(zip(starts.tolist(), starts[1:].tolist(), lengths.tolist(), strict=False)):
        blocks = table[request, : -(-n // keys.shape[2])]
        k, v = (cache[blocks].transpose(0, 1).flatten(1, 2)[None, :, :n] for cache in (keys, values))
        mask = torch.ones(b - a, n, dtype=torch.bool).tril(n - (b - a)) if causal else None
        q = query[a:b].transpose(0, 1)[None]
        result = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
        output[a:b] = result[0].transpose(0, 1)


def register():
    ops = torch.ops._C
    ops.init_cpu_memory_env = ops.get_scheduler_metadata = ops.silu_and_mul = lambda *_: None
    ops.compute_slot_mapping_kernel_impl = slots
    ops.cpu_attn_reshape_and_cache = store
    ops.cpu_attention_with_kv_cache = attend
    return "vllm.platforms.cpu.CpuPlatform"
