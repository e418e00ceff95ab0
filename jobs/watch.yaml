# Keep a gallery current until the job is stopped. Every node must see the sources.
paths:
  gallery: # A URI, or a folder that all nodes share.
  sources: # A recorder's folder, or a table whose column zone gives each folder's time zone.
steps:
  - gallery watch {gallery} {sources}
