"""JSON-RPC over stdio. Nothing here knows of ACP's methods."""
