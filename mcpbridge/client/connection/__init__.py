"""One connection to a server: opening it, sending requests, and answering the server's own."""
