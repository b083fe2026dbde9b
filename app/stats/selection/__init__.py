"""Cross-validation, and ranking candidates."""
