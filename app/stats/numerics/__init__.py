"""Matrix factors, compensated arithmetic and mergeable moments."""
