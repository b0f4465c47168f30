"""Logs, metrics, health endpoints and heartbeats."""
