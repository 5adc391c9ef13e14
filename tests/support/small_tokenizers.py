"""Small tokenizers of each usual kind, and chats to try them on."""

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

TEXTS = [
    "The quick brown fox jumps over the lazy dog.",
    "It's 12,345 naïve cafés\n\nand   counting.",
    "def add(a, b):\n    return a + b\n",
    "Привет, мир. 你好。",
]
CHAT = (
    "{% if tools %}tools: {{ tools | tojson }}\n{% endif %}"
    "{% for m in messages %}{{ '<start>' + m.role + '\\n' }}{% if m.role == 'assistant' %}{# turn #}"
    "{{ m.content or '' }}{% for c in m.tool_calls or [] %}{{ c.function.name }}"
    "{{ c.function.arguments | tojson }}{% endfor %}{{ '<end>\\n' }}{# end #}"
    "{% else %}{{ m.content + '<end>\\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<start>assistant\\n' }}{% endif %}"
)
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"city": {"type": "string"}}}}]


def said(role, content):
    return {"role": role, "content": content}


def call(name, **arguments):
    return {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}


CHATS = [
    [
        said("user", "Hi"),
        said("assistant", "Hello there."),
        said("user", "Bye"),
        said("assistant", "Goodbye."),
    ],
    [
        said("user", "Oslo?"),
        call("weather", city="Oslo", days=3),
        said("tool", "rain"),
        said("assistant", "It rains."),
    ],
    [said("user", "Cats"), call("search", query="cats", days=2.5)],
    [said("assistant", "How can I help?"), said("user", "No need.")],
]


def trained(kind):
    """Byte-level BPE as in GPT-2, the same with tokens round each text, WordPiece, or Unigram."""
    options = {"vocab_size": 300, "special_tokens": ["<start>", "<end>", "<unk>"], "show_progress": False}
    if kind in ("bytes", "framed"):
        core = tokenizers.Tokenizer(models.BPE())
        core.pre_tokenizer, core.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            decoders.ByteLevel(),
        )
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options)
    elif kind == "wordpiece":
        core = tokenizers.Tokenizer(models.WordPiece(unk_token="<unk>"))
        core.pre_tokenizer, trainer = pre_tokenizers.BertPreTokenizer(), trainers.WordPieceTrainer(**options)
    else:
        core = tokenizers.Tokenizer(models.Unigram())
        core.pre_tokenizer, trainer = (
            pre_tokenizers.Metaspace(),
            trainers.UnigramTrainer(unk_token="<unk>", **options),
        )
    core.train_from_iterator(TEXTS, trainer)
    if kind != "bytes":
        framing = [("<start>", 0), ("<end>", 1)]
        core.post_processor = processors.TemplateProcessing("<start> $A <end>", special_tokens=framing)
    end = {} if kind == "wordpiece" else {"eos_token": "<end>"}
    return PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<unk>", **end)
