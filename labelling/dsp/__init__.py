"""Signal processing on CSI arrays. Nothing here reads a file or a device."""
