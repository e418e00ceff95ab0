"""Go from recordings and manifests to a gallery's records."""
