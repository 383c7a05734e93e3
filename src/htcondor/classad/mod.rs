//! HTCondor's ClassAd expression language. Nothing here reads a clock or does I/O.
//!
//! `text.parse::<Expr>()` gives a tree, whose `Display` parses back to the same tree.
//! [`Context::eval`] gives its [`Value`] as an attribute of one ad (`MY`) that faces another
//! (`TARGET`); [`eval_alone`] needs no ads. [`limits`] bounds all of it.

mod ad;
mod eval;
mod expr;
mod functions;
mod lexer;
pub mod limits;
mod name;
mod operators;
mod parser;
mod runtime;
#[cfg(test)]
mod tests;
mod value;

pub use ad::{Ad, Found, Scope};
pub use eval::{Context, eval_alone};
pub use expr::{Expr, Kind, Side};
pub use functions::Function;
pub use name::{Name, NameMap};
pub use operators::{BinaryOp, UnaryOp};
pub use parser::SyntaxError;
pub use value::Value;
