"""One stream function per wire format, with retry, the model catalogue and safe replay."""
