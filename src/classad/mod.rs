//! The ClassAd expression language.
