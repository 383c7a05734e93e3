//! `jobpen doctor`.

use serde_json::{Value, json};

use crate::support::{Sandbox, User, assert_has};

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

#[test]
fn it_names_the_placement_and_gives_a_cure_for_all_that_is_not_ok() {
    let sandbox = Sandbox::new();
    let report = sandbox.jobpen("doctor --json").exits(0).json();
    assert_eq!(report["can_run_jobs"], true);
    assert_eq!(check(&report, "placement")["detail"], format!("nested, in {}", sandbox.jobs));
    for (name, status) in [("mount", "ok"), ("cgroups", "ok"), ("memory", "limited")] {
        assert_eq!(check(&report, name)["status"], status, "{name}");
    }
    for check in report["checks"].as_array().unwrap() {
        assert_eq!(check["status"] == "ok", check["cure"].is_null(), "{check}");
    }
    assert!(sandbox.jobpen("doctor").exits(0).out.contains("no sandbox"));
}

#[test]
fn it_fails_where_run_would() {
    let sandbox = Sandbox::new();
    sandbox.jobs.write("cgroup.freeze", "1");
    let report = sandbox.jobpen("doctor --json").exits(1).json();
    assert_eq!(report["can_run_jobs"], false);
    assert!(check(&report, "cgroups")["cure"].as_str().unwrap().contains("cgroup.freeze"));
}

#[test]
#[ignore = "needs root"]
fn it_tells_a_user_with_no_cgroup_what_to_do() {
    let report = Sandbox::new().jobpen_as(User::named("nobody"), "doctor --json").exits(1).json();
    assert_has(check(&report, "placement"), json!({"status": "failed"}));
    assert!(check(&report, "placement")["cure"].as_str().unwrap().contains("--cgroup-parent"));
}
