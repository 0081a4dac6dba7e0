"""One small HTTP and WebSocket server and client. h11 and wsproto do all the parsing."""
