//! HTCondor's submit files.
