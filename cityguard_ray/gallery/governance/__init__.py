"""This package covers keys, the privacy ledger, the audit log and erasure."""
