//! Why an expression has its value, in the administrator's own macro names.

mod reason;
mod text;
mod tree;
mod walker;

pub use reason::Explainer;
pub use text::brief;
pub use tree::ValueTree;
pub use walker::is_constant;
