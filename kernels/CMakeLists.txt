# The implementations of the device interface.
