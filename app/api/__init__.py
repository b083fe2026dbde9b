"""HTTP: routes, access, problem documents and the inference protocol."""
