"""More codecs, field types and compressions for atdata."""
