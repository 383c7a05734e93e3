use std::collections::BTreeSet;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

use super::*;

/// The code that has a job's paths and environment at hand, and whose messages become reasons.
const SOURCES: [&str; 4] =
    ["keeper/process", "lifecycle/reasons.rs", "store/scratch", "store/spool/hindrance.rs"];

#[test]
fn a_sentence_is_cut_at_its_first_path_or_string() {
    for (text, kept) in [
        ("cannot read the input a: gone", "cannot read the input"),
        ("attempt 2: cannot copy cannot read to b", "attempt 2: cannot copy"),
        ("cannot run a\"b", "cannot run"),
        ("START is false: HoldReason \"a cannot read b\"", "START is false: HoldReason"),
    ] {
        let mut text = text.to_owned();
        cut_private_part(&mut text);
        assert_eq!(text, format!("{kept} [shown only to the job's owner]"));
    }
}

fn add_strings(tokens: TokenStream, strings: &mut BTreeSet<String>) {
    for token in tokens {
        match token {
            TokenTree::Group(group) => add_strings(group.stream(), strings),
            TokenTree::Literal(literal)
                if let syn::Lit::Str(it) = syn::Lit::new(literal.clone()) =>
            {
                strings.insert(it.value());
            }
            _ => {}
        }
    }
}

/// If this fails, a message has a new value that other users would see. Accept the snapshot only
/// if that value is none of the job's paths or variables. Otherwise, see [`BEFORE_A_PATH`].
#[test]
fn every_value_that_a_keeper_shows_to_all_is_known() {
    let (root, mut strings) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), BTreeSet::new());
    for entry in SOURCES.iter().flat_map(|source| walkdir::WalkDir::new(root.join(source))) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs") {
            let text = std::fs::read_to_string(path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            add_strings(code.parse().unwrap(), &mut strings);
        }
    }
    strings.retain(|text| text[..start_of_private_part(text).unwrap_or(text.len())].contains('{'));
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("public_messages", Vec::from_iter(strings).join("\n"));
    });
}
