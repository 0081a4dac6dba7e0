"""What the user lays down: rules, hooks and functions, in Python or in a file."""
