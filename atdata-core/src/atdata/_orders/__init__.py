"""Which rows make each step, as arithmetic. Nothing here reads."""
