//! Watches the processes of jobs for crashes that their own parents reap.
