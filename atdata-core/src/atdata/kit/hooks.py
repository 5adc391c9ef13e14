"""For plugins that call hooks, or speak to the user as the core does."""

from atdata._forwarded import module as plugin_module
from atdata._switches import index_entries, index_prefixes
from atdata.errors import _safe as safe
from atdata.errors import _suggest as suggest
from atdata.errors import _warn as warn
from atdata.plugins import _all as all_plugins
from atdata.plugins import _answers as answers
from atdata.plugins import _compressions as compressions
from atdata.plugins import _every as every_answer
from atdata.plugins import _failures as failures
from atdata.plugins import _first as first_answer
from atdata.plugins import _formats as shard_formats
from atdata.plugins import _run_time as run_time_plugins

__all__ = [
    "all_plugins", "answers", "compressions", "every_answer", "failures", "first_answer", "index_entries",
    "index_prefixes", "plugin_module", "run_time_plugins", "safe", "shard_formats", "suggest", "warn",
]  # fmt: skip
