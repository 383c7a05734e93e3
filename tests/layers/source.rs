//! Which file of the crate uses which. A name counts for the file that defines it, and not for a
//! `mod.rs` that only exports it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

/// The segments of a path. That of a module also names its file.
pub type Segments = Vec<String>;

#[derive(Default)]
struct File {
    /// What each `use` brings in, by its local name.
    imports: BTreeMap<String, Segments>,
    /// Every path in the code, and in each `use` that is not an export.
    paths: BTreeSet<Segments>,
    /// The types that have an inherent `impl` here.
    impls: Vec<Segments>,
}

pub struct Crate(BTreeMap<Segments, File>);

fn flatten(tree: &UseTree, mut path: Segments, found: &mut Vec<(String, Segments)>) {
    let mut leaf = |name: &syn::Ident, local: Option<&syn::Ident>| {
        path.extend((name != "self").then(|| name.to_string()));
        let local = local.map(ToString::to_string).or(path.last().cloned()).unwrap();
        found.push((local, path.clone()));
    };
    match tree {
        UseTree::Name(name) => leaf(&name.ident, None),
        UseTree::Rename(rename) => leaf(&rename.ident, Some(&rename.rename)),
        UseTree::Glob(_) => found.push(("*".into(), [path, vec!["*".into()]].concat())),
        UseTree::Path(step) => {
            path.push(step.ident.to_string());
            flatten(&step.tree, path, found);
        }
        UseTree::Group(group) => {
            group.items.iter().for_each(|item| flatten(item, path.clone(), found));
        }
    }
}

/// Reads tokens and not syntax, so that the arguments of macros count too.
fn scan(tokens: TokenStream, paths: &mut BTreeSet<Segments>) {
    let (mut path, mut before) = (Vec::new(), String::new());
    for token in tokens {
        match token {
            TokenTree::Punct(mark) => {
                before.push(mark.as_char());
                continue;
            }
            TokenTree::Ident(name) if before == "::" => path.push(name.to_string()),
            TokenTree::Ident(name) => {
                let is_member = before.ends_with('.') && !before.ends_with("..");
                let next = Vec::from_iter((!is_member).then(|| name.to_string()));
                paths.insert(std::mem::replace(&mut path, next));
            }
            TokenTree::Group(group) => scan(group.stream(), paths),
            TokenTree::Literal(_) => {}
        }
        before.clear();
    }
    paths.insert(path);
}

impl File {
    fn parse(text: &str) -> Self {
        let mut file = Self::default();
        for item in syn::parse_file(text).unwrap().items {
            let tokens = item.to_token_stream();
            match item {
                _ if tokens.to_string().starts_with("# [cfg (test)]") => {}
                Item::Mod(module) if module.content.is_none() => {}
                Item::Use(import) => {
                    let mut found = Vec::new();
                    flatten(&import.tree, Vec::new(), &mut found);
                    if matches!(import.vis, Visibility::Inherited) {
                        file.paths.extend(found.iter().map(|(_, path)| path.clone()));
                    }
                    // `use name;` only lets others import a macro that is defined here.
                    file.imports.extend(found.into_iter().filter(|(_, path)| path.len() > 1));
                }
                item => {
                    if let Item::Impl(syn::ItemImpl { trait_: None, self_ty, .. }) = item
                        && let syn::Type::Path(name) = *self_ty
                    {
                        let segments = name.path.segments.iter();
                        file.impls.push(segments.map(|it| it.ident.to_string()).collect());
                    }
                    scan(tokens, &mut file.paths);
                }
            }
        }
        file
    }
}

impl Crate {
    /// Takes each file's module, as `job/id`, and its text.
    pub fn parse(files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self {
        let segments = |name: &str| name.split_terminator('/').map(str::to_owned).collect();
        let files = files.into_iter();
        Self(
            files
                .map(|(name, text)| (segments(name.as_ref()), File::parse(text.as_ref())))
                .collect(),
        )
    }

    pub fn of_project() -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let pattern = format!("{}/**/*.rs", glob::Pattern::escape(root.to_str().unwrap()));
        let files = glob::glob(&pattern).unwrap().map(Result::unwrap).filter_map(|path| {
            let name = path.strip_prefix(&root).unwrap().with_extension("");
            let name = match name.to_str().unwrap() {
                "main" => return None,
                "lib" => "",
                name if name.split('/').any(|part| part == "tests") => return None,
                name => name.trim_end_matches("/mod"),
            };
            Some((name.to_owned(), std::fs::read_to_string(&path).unwrap()))
        });
        Self::parse(files)
    }

    pub fn files(&self) -> impl Iterator<Item = &Segments> {
        self.0.keys()
    }

    /// The file that defines what `path` means in `module`. `None` if the path is that of a module.
    fn define(&self, module: &Segments, path: &[String]) -> Option<Segments> {
        let (first, rest) = path.split_first()?;
        let child = [module, &path[..1]].concat();
        match (first.as_str(), self.0[module].imports.get(first)) {
            ("crate", _) => self.define(&Vec::new(), rest),
            ("self", _) => self.define(module, rest),
            ("super", _) => self.define(&module[..module.len() - 1].to_vec(), rest),
            // A function may have the name of the module that it is exported from.
            (_, import)
                if self.0.contains_key(&child) && (import.is_none() || !rest.is_empty()) =>
            {
                self.define(&child, rest)
            }
            (_, Some(import)) if import[0] != *first || self.0.contains_key(&child) => {
                self.define(module, &[import, rest].concat())
            }
            _ => Some(module.clone()),
        }
    }

    pub fn uses(&self, module: &Segments) -> BTreeSet<Segments> {
        let defined = self.0[module].paths.iter().filter_map(|path| self.define(module, path));
        defined.filter(|other| other != module).collect()
    }

    /// For each file, those that it uses directly or through others.
    pub fn reach(&self) -> BTreeMap<&Segments, BTreeSet<Segments>> {
        let direct: BTreeMap<_, _> = self.files().map(|file| (file, self.uses(file))).collect();
        let from = |file| {
            let (mut seen, mut open) = (BTreeSet::new(), vec![file]);
            while let Some(next) = open.pop() {
                open.extend(direct[next].iter().filter(|used| seen.insert((*used).clone())));
            }
            (file, seen)
        };
        self.files().map(from).collect()
    }

    pub fn foreign_impls(&self) -> Vec<String> {
        let all =
            self.0.iter().flat_map(|(module, file)| file.impls.iter().map(move |it| (module, it)));
        all.filter(|(module, name)| self.define(module, name).as_ref() != Some(module))
            .map(|(module, name)| {
                format!("{} has methods of {}", module.join("/"), name.join("::"))
            })
            .collect()
    }
}
