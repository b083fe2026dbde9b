"""The search for a formula: which inputs, interactions and family predict a target best."""
