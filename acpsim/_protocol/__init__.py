"""What ACP's messages mean, and each version's way to spell them."""
