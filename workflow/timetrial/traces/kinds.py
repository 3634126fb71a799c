"""The kind of an operator or a kernel, which stays the same across vendors and compilation."""

import re
from functools import cache

ATTENTION = "attention"
COMMUNICATION = "communication"
OPTIMISER = "optimiser"
OTHER = "other"
# These are the kinds of time that no operator takes.
INPUT = "input"
PYTHON = "Python"
IDLE = "idle"
REST = "rest"
# And these are its parts.
WAITING_FOR_INPUT = "(waiting for input)"
PAUSES = "(pauses)"
EPOCH_END = "(the end of an epoch)"
WAITING_FOR_OTHERS = "(waiting for communication)"
OTHER_PYTHON = "(Python, outside any operator)"
IDLE_FOR_INPUT = "(device idle, waiting for input)"
IDLE_IN_OPERATORS = "(device idle, host in operators)"
IDLE_IN_PYTHON = "(device idle, host in Python)"
EARLIER = "(no operator: launched before the trace)"

ELEMENTWISE = (
    "abs add addcdiv addcmul bernoulli clamp clamp_min div dropout elu eq erf exp fill ge gelu "
    "gt hardsigmoid hardswish hardtanh le leaky_relu lerp log lt masked_fill mean mish mul "
    "native_dropout ne neg pow reciprocal relu rsqrt rsub sigmoid silu sqrt sub sum tanh threshold "
    "where zero"
)
# The first pattern that is found in a name gives its kind.
PATTERNS = {
    COMMUNICATION: "[nr]ccl|c10d|gloo|param_comms|all_?reduce|all_?gather|reduce_?scatter",
    ATTENTION: "attention|attn|flash|fmha|sdpa",
    OPTIMISER: "_foreach_|_fused_(adam|sgd|adagrad)|multi_tensor_apply",
    "normalisation": "(batch|layer|group|rms|instance)_?norm|bn_(fw|bw)",
    "convolutions": "conv(olution|[123]d|_|fwd|bwd|$)|fprop|[dw]grad|winograd",
    "matrix products": r"(::|_)(add|b|badd|addb)?mm(_|$)|matmul|(::|_)linear|gem[mv]|cijk_|nvjet",
    "copies": r"memcpy|::(copy_|_to_copy|to|clone|contiguous|cat|_local_scalar_dense)$",
    "elementwise": rf"::({ELEMENTWISE.replace(' ', '|')})(_|_backward)?$|elementwise|memset"
    "|^(triton|cpp)_.*fused|compiled ?(function|region|fxgraph)",
}


@cache
def kind_of(name: str, has_plain_attention: bool = False) -> str:
    """Where attention is written out, it is the batched products and the softmax."""
    name = name.lower()
    # Inductor names a kernel after all the operators that it came from, also those left outside it.
    if name.startswith("triton_poi_") and not re.search(PATTERNS[OPTIMISER], name):
        return "elementwise"
    if name.startswith(("triton_red_", "triton_per_")):
        return "normalisation" if re.search(PATTERNS["normalisation"], name) else "elementwise"
    if has_plain_attention and re.search("::(bmm|baddbmm|_(safe_)?softmax)", name):
        return ATTENTION
    return next((kind for kind, pattern in PATTERNS.items() if re.search(pattern, name)), OTHER)


@cache
def stable_name(name: str) -> str:
    """Without what changes from run to run: folders, line numbers, addresses and counters."""
    if found := re.fullmatch(r"<built-in (?:function|method) (\w+).*>", name):
        return f"{found[1]}()"
    if found := re.fullmatch(r"(?:.*[/\\])?(.+)\(\d+\): (.+)", name):
        return f"{found[1]}: {found[2]}"
    name = name.removeprefix("autograd::engine::evaluate_function: ").removeprefix("void ")
    name = re.sub(r"^(triton_.*)_\d+$", r"\1", name)
    name = re.sub(r"^(## Call CompiledFxGraph|Torch-Compiled Region).*", "compiled region", name)
    name = name.replace("(anonymous namespace)::", "")
    return re.split("[<(]", name)[0].strip() or name
