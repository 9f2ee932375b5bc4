"""Triton kernels that write and read the paged cache.

Torch's paged attention needs the whole cache in one tensor, which could only grow by copying, and takes
neither fp32 nor capped scores. Here a token's `place` is its distance in elements from `cache`, so it may
lie in any slab. `cache` is one layer of the first slab: [keys and values, heads, tokens, head size].
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

# A row's context is split into parts until there are this many programs, so that few rows still fill a GPU.
_PROGRAMS = 512
_MOST_PARTS, FEWEST_TOKENS_PER_PART = 16, 128
_BYTES_PER_BLOCK = 2**14
# Triton multiplies no smaller matrices.
_SMALLEST_SIDE = 16


@torch.library.custom_op("workbench::store", mutates_args=["cache"])
def store(cache: Tensor, places: Tensor, key: Tensor, value: Tensor) -> None:
    """Write each token's key and value, [tokens, heads, head size], to its place."""
    tokens, heads, size = key.shape
    rows = key.to(cache.dtype).contiguous(), value.contiguous()
    _store[tokens, heads](cache, places, *rows, cache.stride(1), heads, size, _padded(size), num_warps=1)


@torch.library.custom_op("workbench::attend", mutates_args=[])
def attend(
    query: Tensor,
    cache: Tensor,
    table: Tensor,
    slots: Tensor,
    positions: Tensor,
    scale: float,
    cap: float,
    window: int,
) -> Tensor:
    """Row i attends to the places `table[slots[i], : positions[i] + 1]`. A `cap` or `window` of 0 is none."""
    (rows, query_heads, size), heads, longest = query.shape, cache.shape[1], table.shape[1]
    group, padded = query_heads // heads, _padded(size)
    parts = max(1, min(_PROGRAMS // (rows * heads), longest // FEWEST_TOKENS_PER_PART, _MOST_PARTS))
    means = query.new_empty((rows, query_heads, parts, size), dtype=torch.float32)
    log_masses = query.new_empty((rows, query_heads, parts), dtype=torch.float32)
    _attend_to_part[rows, heads, parts](
        query.to(cache.dtype).contiguous(),
        cache,
        table,
        slots,
        positions,
        means,
        log_masses,
        cache.stride(1),
        longest,
        window or longest,
        scale,
        CAP=cap,
        GROUP=group,
        PADDED_GROUP=_padded(group),
        SIZE=size,
        PADDED_SIZE=padded,
        ALIGNMENT=math.gcd(size, 8),
        BLOCK=max(_SMALLEST_SIDE, min(64, _BYTES_PER_BLOCK // (padded * cache.element_size()))),
    )
    output = cache.new_empty(query.shape)
    _join_parts[(rows * query_heads,)](
        means, log_masses, output, parts, _MOST_PARTS, size, padded, num_warps=1
    )
    return output


@attend.register_fake
def _(query: Tensor, cache: Tensor, *_: object) -> Tensor:
    return cache.new_empty(query.shape)


def _padded(count: int) -> int:
    return max(_SMALLEST_SIDE, triton.next_power_of_2(count))


@triton.jit
def _store(
    cache: tl.tensor,
    places: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    head_stride: tl.tensor,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
) -> None:
    token, head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    features = tl.arange(0, PADDED_SIZE)
    source, real = (token * HEADS + head) * SIZE + features, features < SIZE
    target = cache + tl.load(places + token) + features
    tl.store(target + head * head_stride, tl.load(key + source, real), real)
    tl.store(target + (HEADS + head) * head_stride, tl.load(value + source, real), real)


@triton.jit(do_not_specialize=["longest", "window"])
def _attend_to_part(
    query: tl.tensor,
    cache: tl.tensor,
    table: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    means: tl.tensor,
    log_masses: tl.tensor,
    head_stride: tl.tensor,
    longest: tl.tensor,
    window: tl.tensor,
    scale: tl.tensor,
    CAP: tl.constexpr,
    GROUP: tl.constexpr,
    PADDED_GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A running softmax in fp32 over one part of a row's context, for the queries that share a key head."""
    row, head, part = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.program_id(2)
    heads, parts = tl.num_programs(1), tl.num_programs(2)
    length = tl.load(positions + row).to(tl.int32) + 1
    first = tl.maximum(length - window, 0)
    per_part = tl.cdiv(length - first, parts * BLOCK) * BLOCK
    start = first + part * per_part
    stop = tl.minimum(start + per_part, length)

    members, features = tl.arange(0, PADDED_GROUP), tl.arange(0, PADDED_SIZE)[None, :]
    query_heads = (row * heads + head) * GROUP + members
    asked = (members < GROUP)[:, None] & (features < SIZE)
    queries = tl.load(query + query_heads[:, None] * SIZE + features, asked, 0.0)
    keys, values = cache + head * head_stride, cache + (heads + head) * head_stride
    row_places = table + tl.load(slots + row) * longest

    top = tl.full([PADDED_GROUP], -float("inf"), tl.float32)
    mass = tl.zeros([PADDED_GROUP], tl.float32)
    total = tl.zeros([PADDED_GROUP, PADDED_SIZE], tl.float32)
    for block_start in range(start, stop, BLOCK):
        tokens = block_start + tl.arange(0, BLOCK)
        places = tl.multiple_of(tl.load(row_places + tokens, tokens < stop, 0), ALIGNMENT)
        block, real = places[:, None] + features, (tokens < stop)[:, None] & (features < SIZE)
        scores = scale * tl.dot(queries, tl.trans(tl.load(keys + block, real, 0.0)), input_precision="ieee")
        if CAP > 0:
            scores = CAP * (2 * tl.sigmoid(2 * scores / CAP) - 1)  # CAP × tanh(scores / CAP)
        scores = tl.where((tokens < stop)[None, :], scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        fade, weights = tl.exp(top - new_top), tl.exp(scores - new_top[:, None])
        block_values = tl.load(values + block, real, 0.0)
        weighted = tl.dot(weights.to(block_values.dtype), block_values, input_precision="ieee")
        total = total * fade[:, None] + weighted
        mass = mass * fade + tl.sum(weights, 1)
        top = new_top

    mass = tl.where(start < stop, mass, 1.0)  # An empty part's top of −∞ already gives it no weight.
    results = query_heads * parts + part
    tl.store(means + results[:, None] * SIZE + features, total / mass[:, None], asked)
    tl.store(log_masses + results, top + tl.log(mass), members < GROUP)


@triton.jit(do_not_specialize=["parts"])
def _join_parts(
    means: tl.tensor,
    log_masses: tl.tensor,
    output: tl.tensor,
    parts: tl.tensor,
    MOST_PARTS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
) -> None:
    query_head, features = tl.program_id(0).to(tl.int64), tl.arange(0, PADDED_SIZE)
    results, real = query_head * parts + tl.arange(0, MOST_PARTS), tl.arange(0, MOST_PARTS) < parts
    log_mass = tl.load(log_masses + results, real, -float("inf"))
    weights = tl.exp(log_mass - tl.max(log_mass, 0))
    mean = tl.load(
        means + results[:, None] * SIZE + features[None, :], real[:, None] & (features < SIZE), 0.0
    )
    joined = tl.sum(mean * weights[:, None], 0) / tl.sum(weights, 0)
    tl.store(output + query_head * SIZE + features, joined, features < SIZE)
