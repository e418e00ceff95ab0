"""Place replicas and shards on nodes, and reach those that are healthy."""
