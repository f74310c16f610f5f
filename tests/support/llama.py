"""llama.cpp's server on loopback, with a made-up model that gives one fixed reply to any prompt.

The reply is scripted, in the weights. The key check, chat template, tool-call parser, token counts and
streaming are llama.cpp's own.
"""

import json
import struct
import subprocess
import time
from array import array

import httpx2

from support.programs import free_port, peer

WIDTH = 32
TEMPLATE = (
    "{% if tools %}Tools: {{ tools | tojson }}\n{% endif %}"
    "{% for message in messages %}[{{ message.role }}]\n{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}"
    '<call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</call>'
    "{% endfor %}</s>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}"
)
UINT32, INT32, FLOAT32, STRING, ARRAY = 4, 5, 6, 8, 9
NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6
END = 2


class LlamaServer:
    """`llama-server`, for `with`. It demands `key`, if there is one."""

    def __init__(self, folder, reply, key=None):
        port, model = free_port(), folder / "fixed.gguf"
        write_model(model, reply)
        self.url = f"http://127.0.0.1:{port}"
        self._log = folder / "llama.log"
        self._command = [peer("llama", "bin/llama-server"), "--model", model, "--jinja", "--threads", "1"]
        self._command += ["--host", "127.0.0.1", "--port", str(port), "--parallel", "1"]
        self._command += ["--api-key", key] if key else []

    def __enter__(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, env={})
        try:
            while not self._is_healthy():
                assert self._process.poll() is None, self._log.read_text()
                time.sleep(0.05)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _is_healthy(self):
        try:
            return httpx2.get(f"{self.url}/health", trust_env=False).is_success
        except httpx2.TransportError:
            return False


def write_model(path, reply):
    """A one-layer model whose layer adds nothing, so that each token alone decides the next.

    The reply is cut into tokens of its own. Any other token leads to the first, and the last to the end.
    """
    pieces = [reply[at : at + 11].replace(" ", "▁") for at in range(0, len(reply), 11)]
    common = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens = common + pieces
    assert len(set(tokens)) == len(tokens) and len(pieces) < WIDTH
    meanings, successors = zeros(len(tokens) * WIDTH), zeros(len(tokens) * WIDTH)
    for token in range(len(tokens)):
        meanings[token * WIDTH + max(0, token - len(common) + 1)] = 1
    for step, token in enumerate([*range(len(common), len(tokens)), END]):
        successors[token * WIDTH + step] = 20
    norms = "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"
    layer = "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"
    tensors = {"token_embd": meanings, "output": successors}
    tensors |= dict.fromkeys(norms, array("f", [1] * WIDTH))
    tensors |= {f"blk.0.{name}": zeros(WIDTH * WIDTH) for name in layer}
    metadata = {
        "general.architecture": "llama",
        "llama.block_count": 1,
        "llama.context_length": 8192,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": WIDTH,
        "llama.attention.head_count": 1,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.chat_template": TEMPLATE,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [UNKNOWN, CONTROL, CONTROL, *[BYTE] * 256, *[NORMAL] * len(pieces)],
    }
    path.write_bytes(gguf(metadata, tensors))


def tool_call(name, **arguments):
    """A reply that calls a tool, in the form that TEMPLATE teaches llama.cpp."""
    return f"<call>{json.dumps({'name': name, 'arguments': arguments})}</call>"


def zeros(count):
    return array("f", [0] * count)


def gguf(metadata, tensors):
    """A GGUF file, version 3. Each tensor is rows of WIDTH floats, which keeps the 32-byte alignment."""
    head, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)), b""
    for key, value in metadata.items():
        kind, encoded = typed(value)
        head += string(key) + struct.pack("<I", kind) + encoded
    for name, values in tensors.items():
        head += string(f"{name}.weight") + struct.pack("<IQQIQ", 2, WIDTH, len(values) // WIDTH, 0, len(data))
        data += values.tobytes()
    return head + bytes(-len(head) % 32) + data


def typed(value):
    if isinstance(value, list):
        kind = STRING if isinstance(value[0], str) else INT32
        return ARRAY, struct.pack("<IQ", kind, len(value)) + b"".join(typed(item)[1] for item in value)
    if isinstance(value, str):
        return STRING, string(value)
    return (
        (FLOAT32, struct.pack("<f", value))
        if isinstance(value, float)
        else (UINT32, struct.pack("<I", value))
    )


def string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()
