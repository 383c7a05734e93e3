//! What the machine is doing, sensed for policy.
