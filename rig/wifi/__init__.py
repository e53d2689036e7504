"""Serving an ESP32, a Nexmon chip or a FeitCSI card as a station. Their decoders are in `common/wifi`."""
