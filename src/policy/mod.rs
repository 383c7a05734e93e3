//! Admission and policy: pure decisions, each with its reason.
