"""OpenTelemetry traces. The SDK is imported only by a server that has a collector to send to."""
