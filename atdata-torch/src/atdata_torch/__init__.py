"""atdata under PyTorch, Lightning, accelerate and transformers. Users take its names from `atdata.torch`."""
