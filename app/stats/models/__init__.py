"""A model: fitting it, scoring rows with it, and inverting it."""
