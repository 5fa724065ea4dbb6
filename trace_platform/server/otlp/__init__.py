"""Receiving OTLP: the gRPC service, and the replies that both transports give."""
