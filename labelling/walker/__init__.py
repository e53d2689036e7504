"""The walker of a walk-through: where they were, and which paths they blocked."""
