"""Erasing a customer's predictions, with every copy that the service made of them."""
