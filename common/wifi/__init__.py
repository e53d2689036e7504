"""Wi-Fi radios' formats, with no I/O: bytes in, packets out. The bridge and the import share them."""
