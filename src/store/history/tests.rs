use std::os::unix::fs::FileExt;
use std::path::Path;

use super::*;

fn finished(number: u64) -> Write {
    let spec = JobSpec { command: vec!["work".into()], ..JobSpec::default() };
    let owner = Owner { name: "root".into(), uid: 0 };
    let time = Timestamp::from_second(number.cast_signed()).unwrap();
    let record = Record::pending(JobId::Agent(number), &spec, &owner, time);
    Write::Finished(Box::new(Finished { record, events: Vec::new() }))
}

fn with_jobs(dir: &Path, count: u64) -> Database {
    let mut database = Database::open(dir).unwrap();
    database.commit(&(1..=count).map(finished).collect::<Vec<_>>()).unwrap();
    database
}

fn ids(database: &Database) -> Vec<u64> {
    database.page(JobId::Agent(0), u32::MAX).unwrap().iter().map(|(id, _)| id.number()).collect()
}

fn damage(dir: &Path, harm: impl FnOnce(&std::fs::File, u64)) {
    let file = std::fs::File::options().write(true).open(dir.join("history.db")).unwrap();
    harm(&file, file.metadata().unwrap().len());
}

#[test]
fn a_damaged_page_loses_only_its_own_jobs() {
    let dir = tempfile::tempdir().unwrap();
    drop(with_jobs(dir.path(), 500));
    damage(dir.path(), |file, length| {
        file.write_all_at(&[0xa5; 4096], length / 8192 * 4096).unwrap()
    });
    let saved = ids(&Database::open(dir.path()).unwrap());
    assert!((490..500).contains(&saved.len()), "{} were saved", saved.len());
    assert_eq!((saved[0], saved[saved.len() - 1]), (1, 500));
}

#[test]
fn a_file_that_was_cut_short_keeps_what_is_left() {
    let dir = tempfile::tempdir().unwrap();
    drop(with_jobs(dir.path(), 500));
    damage(dir.path(), |file, length| file.set_len(length / 8192 * 4096).unwrap());
    assert!(ids(&Database::open(dir.path()).unwrap()).len() > 200);
}

#[test]
fn no_id_is_given_twice_even_if_the_whole_file_is_lost() {
    for junk in ["", "not a database, but long enough to be taken for the header of one"] {
        let dir = tempfile::tempdir().unwrap();
        drop(with_jobs(dir.path(), 7));
        assert_eq!(Database::open(dir.path()).unwrap().last_job(), Ok(7));
        std::fs::write(dir.path().join("history.db"), junk).unwrap();
        assert!(Database::open(dir.path()).unwrap().last_job().unwrap() >= 7);
    }
}

#[test]
fn pruning_goes_by_age_and_by_count() {
    let dir = tempfile::tempdir().unwrap();
    let mut database = with_jobs(dir.path(), 10);
    let before = Timestamp::from_second(4).unwrap();
    database.commit(&[Write::Prune { before, keep: 100 }]).unwrap();
    assert_eq!(ids(&database), [4, 5, 6, 7, 8, 9, 10]);
    database.commit(&[Write::Prune { before, keep: 2 }]).unwrap();
    assert_eq!((ids(&database), database.last_job()), (vec![9, 10], Ok(10)));
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    drop(with_jobs(dir.path(), 1));
    let path = dir.path().join("history.db");
    rusqlite::Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    let before = std::fs::read(&path).unwrap();
    assert!(Database::open(dir.path()).err().unwrap().to_string().contains("newer jobpen"));
    assert_eq!(std::fs::read(&path).unwrap(), before);
}

#[test]
fn a_repair_that_fails_is_tried_again() {
    let dir = tempfile::tempdir().unwrap();
    let mut database = with_jobs(dir.path(), 3);
    let obstacle = dir.path().join("history.db.new");
    std::fs::create_dir(&obstacle).unwrap();
    let damage = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT);
    database.with_repair::<()>(|_| Err(rusqlite::Error::SqliteFailure(damage, None))).unwrap_err();
    std::fs::remove_dir(&obstacle).unwrap();
    database.commit(&[finished(4)]).unwrap();
    assert_eq!(ids(&database), [1, 2, 3, 4]);
}
