"""Implement `gallery watch`: keeping a gallery current from recorders' folders and RTSP streams."""
