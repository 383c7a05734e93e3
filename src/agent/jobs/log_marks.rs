//! The last event that the agent has logged for each running job, so that the next agent does not
//! log it again.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use crate::error::{Context, Result};
use crate::job::{Event, plain};

/// A job's number and that of its last event, for each slot.
type Mark = [[u8; 8]; 2];

/// Kept beside the spools, as the history would need a flush for each event.
pub struct LogMarks(File);

impl LogMarks {
    pub fn open(runtime: &Path) -> Result<Self> {
        let path = runtime.join("jobs/logged");
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        options.open(&path).map(Self).context(|| format!("cannot open {}", plain(path.display())))
    }

    /// Notes an event of the job in `slot`, and says whether it is new to the log. With a full
    /// disk, a line may come twice.
    pub fn is_new(&self, slot: u32, event: &Event) -> bool {
        let (mut mark, at) = (Mark::default(), u64::from(slot) * size_of::<Mark>() as u64);
        let is_read = self.0.read_exact_at(mark.as_flattened_mut(), at).is_ok();
        let [job, seq] = mark.map(u64::from_le_bytes);
        if is_read && job == event.job.number() && seq >= event.seq {
            return false;
        }
        let mark = [event.job.number(), event.seq].map(u64::to_le_bytes);
        drop(self.0.write_all_at(mark.as_flattened(), at));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keeper::samples::spool_with;

    #[test]
    fn the_next_agent_knows_what_was_logged() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("jobs")).unwrap();
        let events = spool_with(1..=3).events;
        assert!(LogMarks::open(dir.path()).unwrap().is_new(5, &events[1]));
        let next = LogMarks::open(dir.path()).unwrap();
        assert_eq!(
            Vec::from_iter(events.iter().map(|it| next.is_new(5, it))),
            [false, false, true]
        );
        assert!(next.is_new(4, &events[0]));
    }
}
