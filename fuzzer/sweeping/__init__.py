"""Every value of a dtype through a unary op."""
