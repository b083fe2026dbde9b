"""Programs that run in the peers' own environments, which the `.txt` files here pin. They import nothing of ours."""
