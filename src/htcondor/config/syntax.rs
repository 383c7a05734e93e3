//! Finds names and parentheses in the text of a macro.

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '.'
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_name_char)
}

/// The offset of the `)` that matches a `(` just before `text`.
pub fn closing_parenthesis(text: &str) -> Option<usize> {
    outside_parentheses(text, b')')
}

/// The offset of the first `wanted` that no parenthesis of `text` encloses.
pub fn outside_parentheses(text: &str, wanted: u8) -> Option<usize> {
    let mut depth = 0usize;
    text.bytes().position(|byte| {
        let found = byte == wanted && depth == 0;
        match byte {
            b'(' => depth += 1,
            b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        found
    })
}
