"""These are the routes under `/v1`.

They parse and check roles; `Service` and the gallery do the work.
"""
