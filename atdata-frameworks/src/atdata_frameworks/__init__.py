"""atdata under Lightning, accelerate and transformers."""
