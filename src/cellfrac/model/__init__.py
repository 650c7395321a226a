"""Networks: input, training, registry and attribution."""
