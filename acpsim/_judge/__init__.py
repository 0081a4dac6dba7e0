"""The judge: the protocol's rules, over exchanges and turns."""
