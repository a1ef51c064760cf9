"""What a server says of itself: its handshake and its listings. Nothing here imports the SDK."""
