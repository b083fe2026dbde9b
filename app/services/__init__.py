"""The use cases, grouped by what the product does. Each owns its transactions, and every transport shares them."""
