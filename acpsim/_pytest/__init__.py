"""What the pytest plugin does for a test that uses acpsim."""
