"""The embedded SQLite index of atdata."""
