"""The service over HTTP: its speed, how it scales, and whether one client can stall another."""
