"""What goes wrong between a client and a remote agent."""
