"""Govern a gallery through keys, the privacy ledger, the audit log and erasure."""
