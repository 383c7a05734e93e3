//! HTCondor's configuration language.
