"""This package covers recordings: video files and folders of numbered frames, read in order and
never copied.
"""
