//! HTCondor's ClassAd expression language. Nothing here reads a clock or does I/O.
//!
//! `text.parse::<Expr>()` gives a tree, whose `Display` parses back to the same tree.
//! [`Context::eval`] gives its [`Value`] as an attribute of one ad (`MY`) that faces another
//! (`TARGET`); [`Expr::eval_alone`] needs no ads. [`limits`] bounds all of it.

mod ad;
mod eval;
mod expr;
mod functions;
mod lexer;
pub mod limits;
mod operators;
mod parser;
#[cfg(test)]
mod tests;
mod value;

pub use ad::{Ad, Found, Name, NameMap, Scope};
pub use eval::Context;
pub use expr::{BinaryOp, Expr, Kind, Side, UnaryOp};
pub use functions::Function;
pub use parser::SyntaxError;
pub use value::Value;
