"""R's formula language: from text to terms, and from terms to values. A formula is data and never runs as code."""
