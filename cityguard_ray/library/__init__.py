"""This package covers the gallery that programs use, and the one pipeline of its searches and the
service's.
"""
