use serde_json::{Value, json};

use crate::{FLAPPING, assert_has, policy, with_config};

#[test]
fn templates_agree_with_htcondor() {
    let cases = include_str!("../data/policy-templates.jsonl").lines();
    assert_eq!(cases.clone().count(), 119);
    for line in cases {
        let case: Value = serde_json::from_str(line).unwrap();
        let mut given = Vec::new();
        for (key, option) in [("my", "machine"), ("target", "job")] {
            let attributes = case[key].as_object().unwrap().iter();
            given.extend(
                attributes.map(|(name, it)| format!("--{option}={name}={}", it.as_str().unwrap())),
            );
        }
        let mut arguments = vec!["eval", "--json", "--knob", case["knob"].as_str().unwrap()];
        arguments.extend(given.iter().map(String::as_str));
        let got = with_config(case["text"].as_str().unwrap(), &arguments).json();
        assert_eq!(got, json!({"type": case["type"], "value": case["value"]}), "{line}");
    }
}

#[test]
fn a_setting_that_is_no_expression_is_a_string() {
    for (knob, text, value) in [
        ("execute", "/srv/execute", "/srv/execute"),
        ("JOBPEN_QUEUE_ORDER", "fair", "fair"),
        ("JOBPEN_KILL_SIG", "USR1", "SIGUSR1"),
        ("JOBPEN_PROLOG", "/bin/check --all", "/bin/check --all"),
        ("JOBPEN_SUBMIT_USERS", "root, nobody", "root, nobody"),
        ("UID_DOMAIN", "\"example.org\"", "example.org"),
    ] {
        let ran = with_config(&format!("{knob} = {text}"), &["eval", "--json", "--knob", knob]);
        assert_eq!(ran.json(), json!({"type": "string", "value": value}), "{knob}");
    }
}

#[test]
fn eval_knows_only_what_it_is_given() {
    let eval = |arguments: &[&str]| policy(&[], &[&["eval"], arguments].concat()).out;
    assert_eq!(eval(&["{KeyboardIdle, Cpus, Owner}"]), "{undefined, undefined, undefined}\n");
    assert_eq!(eval(&["--machine", "A=TARGET.B * 2", "--job", "b=4", "--", "-A"]), "-8\n");
    assert_eq!(eval(&["--job", "SUSPEND=true", "SUSPEND"]), "false\n");
    assert_eq!(eval(&["--knob", "killing_timeout"]), "30\n");
    assert_eq!(eval(&["\"\x1b[2J\""]), "\"\\x1b[2J\"\n");
    assert_eq!(with_config("Limit = 2 * $(HOUR)", &["eval", "$(Limit) + 1"]).out, "7201\n");
}

#[test]
fn eval_refuses_with_the_cause() {
    for (arguments, status, words) in [
        (&["eval", "Memory > 2G"][..], 1, "no units\n  Memory > 2G\n            ^"),
        (&["eval", "--knob", "SUSPND"], 1, "did you mean SUSPEND?"),
        (&["eval", "--job", "Owner=ann lee", "1"], 1, "a string keeps its quotes"),
        (&["eval", "--machine", "Hot", "1"], 2, "is not NAME=EXPR"),
        (&["eval", &"(".repeat(50_000)], 1, "nested more than 200"),
        (&["eval", "--config", "missing.conf", "1"], 1, "cannot read missing.conf"),
    ] {
        let ran = policy(&[], arguments);
        assert_eq!((ran.status, ran.out.as_str()), (status, ""));
        assert_has(&ran.err, words);
    }
}

#[test]
fn explain_shows_the_whole_tree() {
    let given = "--machine SlotID=1 --machine KeyboardIdle=900 --machine LoadAvg=1.3 --machine CondorLoadAvg=0.2";
    let arguments: Vec<_> =
        "eval --explain --knob SUSPEND".split(' ').chain(given.split(' ')).collect();
    insta::assert_snapshot!(with_config(FLAPPING, &arguments).out);
}

#[test]
fn reasons_name_the_deciding_clauses_under_their_macros() {
    let config = "Loose = A > 1 && B > 1\nOuter = ($(Loose) || A < 0)\nSTARTD_ATTRS = Hot Ring\n\
                  Hot = A * (B + 1) > 5\nRing = Ring || Ring";
    for (expr, reason) in [
        ("$(Loose) && A < 9", "Loose (A 2 > 1 and B 3 > 1) and A 2 < 9"),
        ("A > 5 || $(Outer)", "Outer (Loose (A 2 > 1 and B 3 > 1))"),
        ("!$(Outer) || A == 7", "Outer (Loose (A 2 > 1 and B 3 > 1)) and A 2 != 7"),
        ("Hot =?= true", "Hot (A 2 * (B 3 + 1) > 5)"),
        ("ifThenElse(A == 2, B < 3, true)", "A is 2 and B 3 >= 3"),
        ("A > 1 && Missing + 1 > B", "Missing is undefined"),
        ("member(A, {1, 5})", "member(A 2, {1, 5}) is false"),
        ("Ring", "Ring is error (Ring is error)"),
    ] {
        let arguments = ["eval", "--json", "--explain", "--machine=A=2", "--machine=B=3", expr];
        let got = with_config(config, &arguments).json()["reason"].as_str().unwrap().to_owned();
        assert_eq!(got, reason, "{expr}");
    }
}

#[test]
fn explaining_has_a_limit_too() {
    let levels: String = (1..60).map(|n| format!("A{n} = A{0} + A{0}\n", n - 1)).collect();
    let names: String = (0..60).map(|n| format!(" A{n}")).collect();
    let config = format!("A0 = 1\n{levels}STARTD_ATTRS ={names}");
    let ran = with_config(&config, &["eval", "--explain", &["A59"; 2000].join("+")]);
    assert_has(&ran.err, "more than 1000000 steps");
    assert_has(&ran.out, "error\nbecause it is too costly to explain");
}

#[test]
fn show_gives_expanded_text_or_null() {
    let config = "Limit = 2 * $(HOUR)\nEmpty =\nSUSPEND = 1 +";
    let shown = with_config(config, &["show", "--json", "limit", "Empty", "Missing", "SUSPEND"]);
    let expected = json!({"limit": "2 * 3600", "Empty": null, "Missing": null, "SUSPEND": "1 +"});
    assert_eq!(shown.json(), expected);
    let all = with_config("STARTD_ATTRS = Rack\nRack = 4", &["show"]).out;
    assert_has(&all, "Rack = 4  (a.conf:2)\n");
    assert_has(&all, "JOBPEN_KILL_SIG = SIGTERM  (default)\n");
}
