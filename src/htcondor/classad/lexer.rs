//! Splits the text of an expression into tokens.

use logos::{FilterResult, Lexer, Logos};

#[derive(Debug, Clone, Copy, PartialEq, Logos)]
// Text that was copied from a web page has no-break spaces.
#[logos(skip r"\s+")]
pub enum Token {
    #[regex("[0-9]+")]
    Integer,
    #[regex(r"[0-9]*\.[0-9]+([eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+")]
    Real,
    #[token("\"", string)]
    String,
    #[regex("[A-Za-z_][A-Za-z0-9_]*")]
    Word,
    #[regex("'[^']+'")]
    QuotedName,
    #[regex(r"\|\||&&|==|!=|=\?=|=!=|<=|>=|<<|>>>|>>|\?:|[-+*/%|^&<>!~?:.,;=(){}\[\]]")]
    Symbol,
    /// Always skipped.
    #[token("//", line_comment)]
    #[token("/*", block_comment)]
    Comment,
}

/// Only `\"` is an escape, and not even that where it ends the whole text.
fn string(lexer: &mut Lexer<Token>) -> bool {
    let rest = lexer.remainder();
    let closes =
        |at: &usize| !rest[..*at].ends_with('\\') || rest[at + 1..].trim_ascii_start().is_empty();
    let end = rest.match_indices('"').map(|(at, _)| at).find(closes);
    end.map(|at| lexer.bump(at + 1)).is_some()
}

fn line_comment(lexer: &mut Lexer<Token>) -> FilterResult<(), ()> {
    let rest = lexer.remainder();
    lexer.bump(rest.find('\n').unwrap_or(rest.len()));
    FilterResult::Skip
}

fn block_comment(lexer: &mut Lexer<Token>) -> FilterResult<(), ()> {
    let Some(end) = lexer.remainder().find("*/") else {
        return FilterResult::Error(());
    };
    lexer.bump(end + 2);
    FilterResult::Skip
}
