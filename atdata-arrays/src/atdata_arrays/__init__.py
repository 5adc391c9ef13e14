"""Arrays and Megatron's token files, read where they lie."""

__all__: list[str] = []
