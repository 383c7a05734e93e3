//! Transient scopes from systemd.
