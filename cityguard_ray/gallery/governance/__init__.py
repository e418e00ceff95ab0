"""Keys, the privacy ledger, the audit log and erasure."""
