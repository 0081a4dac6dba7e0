"""JSON-RPC 2.0 over lines of bytes, with no I/O."""
