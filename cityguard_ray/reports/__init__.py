"""Write one self-contained page about one or more models."""
