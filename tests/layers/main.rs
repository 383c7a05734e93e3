//! Holds the source to the map in `docs/architecture.md`. Test code is exempt.

mod source;

use std::collections::BTreeSet;

use source::Crate;

/// A folder may use only those before it.
const LAYERS: [&str; 15] = [
    "error",
    "job",
    "htcondor",
    "lifecycle",
    "policy",
    "queue",
    "linux",
    "store",
    "keeper",
    "watcher",
    "agent",
    "run",
    "client",
    "cli",
    "fuzzing",
];

fn layer(module: &[String]) -> usize {
    let Some(folder) = module.first() else { return LAYERS.len() };
    let found = LAYERS.iter().position(|layer| layer == folder);
    found.unwrap_or_else(|| panic!("src/{folder} is not in LAYERS"))
}

fn assert_none(what: &str, found: impl IntoIterator<Item = String>) {
    let found: Vec<String> = found.into_iter().collect();
    assert!(found.is_empty(), "{what}:\n{}", found.join("\n"));
}

fn upward_uses(source: &Crate) -> Vec<String> {
    let uses =
        source.files().flat_map(|from| source.uses(from).into_iter().map(move |to| (from, to)));
    uses.filter(|(from, to)| layer(to) > layer(from))
        .map(|(from, to)| format!("{} uses {}", from.join("/"), to.join("/")))
        .collect()
}

/// Each circle is given as all the files that can reach one another.
fn circles(source: &Crate) -> BTreeSet<String> {
    let reach = source.reach();
    let circle_of = |file| {
        let members = reach[file].iter().filter(|other| reach[*other].contains(file));
        members.map(|member| member.join("/")).collect::<Vec<_>>().join(", ")
    };
    source.files().map(circle_of).filter(|circle| !circle.is_empty()).collect()
}

#[test]
fn no_folder_uses_a_later_one() {
    assert_none("uses against the layers", upward_uses(&Crate::of_project()));
}

#[test]
fn no_files_use_one_another_in_a_circle() {
    assert_none("circles", circles(&Crate::of_project()));
}

#[test]
fn the_methods_of_a_type_are_in_its_own_file() {
    assert_none("methods away from their type", Crate::of_project().foreign_impls());
}

#[test]
fn the_checks_see_through_exports_macros_and_module_names() {
    let source = Crate::parse([
        ("", "mod job; mod linux;"),
        ("job", "mod a; mod b; mod c; pub use a::A; pub use c::C;"),
        ("job/a", "use super::b; pub struct A; fn f() { println!(\"{}\", b::g()); }"),
        ("job/b", "use crate::job::{A, C}; impl A {} pub fn g() { crate::linux::now(); }"),
        ("job/c", "pub struct C; #[cfg(test)] mod tests { use crate::linux::now; }"),
        ("linux", "pub fn now() {}"),
    ]);
    assert_eq!(upward_uses(&source), ["job/b uses linux"]);
    assert_eq!(Vec::from_iter(circles(&source)), ["job/a, job/b"]);
    assert_eq!(source.foreign_impls(), ["job/b has methods of A"]);
}

#[test]
fn the_map_has_the_layers_in_order_and_names_only_files_that_exist() {
    let map = include_str!("../../docs/architecture.md");
    let table = map.split("\n#").find(|section| section.starts_with("# Folders")).unwrap();
    let rows = table.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once("/`")?.0));
    assert_eq!(Vec::from_iter(rows), LAYERS[1..LAYERS.len() - 1]);

    let source = glob::Pattern::escape(concat!(env!("CARGO_MANIFEST_DIR"), "/src"));
    let exists = |name: &str| glob::glob(&format!("{source}/**/{name}")).unwrap().next().is_some();
    let files = map.split('`').skip(1).step_by(2).filter(|name| name.ends_with(".rs"));
    assert_none("missing files", files.filter(|name| !exists(name)).map(String::from));
}
