"""What passed between a client and an agent: events, exchanges and turns."""
