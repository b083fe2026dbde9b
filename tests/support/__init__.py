"""What the tests share: real servers, and a client for them."""
