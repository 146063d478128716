"""The page, and the HTTP server that connects it to the service socket."""
