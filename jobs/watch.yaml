# Keep a gallery current until the job is stopped. Every node must see both paths.
paths:
  gallery:
  sources: # A recorder's folder, or a table whose column zone gives each folder's time zone.
steps:
  - gallery watch {gallery} {sources}
