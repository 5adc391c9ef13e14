"""The parts of `atdata.torch`."""
