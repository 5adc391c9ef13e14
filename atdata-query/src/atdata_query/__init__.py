"""SQL, statistics, joins by key and diffs. Users call them as methods of `Dataset`, which import `api`."""

__all__: list[str] = []
